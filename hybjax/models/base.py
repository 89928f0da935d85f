"""The interface of a family of JAX solvers, and the registry of families.

A family must define ``estimator`` and ``fit``. Its other members have defaults.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from jaxtyping import Array, Float, Int
from scipy.stats import loguniform

from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.space import Params


class Unsupported(Exception):
    """Raised with the reason why JAX would not solve the estimator's problem."""


class Fold(NamedTuple):
    """One candidate's columns, and the training rows of one split.

    Attributes
    ----------
    X : array of shape (rows, width)
        All rows, to be predicted. Columns of zeros follow the selected ones.
    y : array of shape (rows, outputs)
        The targets, or a one-hot column for each class. Zero outside the training rows.
    weight : array of shape (rows,)
        Zero outside the training rows.
    n_selected : int
        The number of columns that are not padding.
    n_train : int
        The training rows are among this many first rows: see ``Family.sorts_rows``.
    """

    X: Float[Array, "rows width"]
    y: Float[Array, "rows outputs"]
    weight: Float[Array, " rows"]
    n_selected: Int[Array, ""]
    n_train: int


class Fit(NamedTuple):
    """A fitted model.

    Attributes
    ----------
    prediction : array of shape (rows, outputs)
        Values, or each class's logit. NaN makes scikit-learn fit the candidate.
    internal : float
        The model's complexity, which breaks ties between equally large subsets.
    """

    prediction: Float[Array, "... rows outputs"]
    internal: Array | float = 0.0


class Shape(NamedTuple):
    """The padded sizes of a problem, and what else decides between solvers."""

    n_rows: int
    n_train: int
    n_columns: int
    n_outputs: int  # targets or classes
    n_folds: int  # fitted together
    complementary: bool  # each split trains on all rows but its test rows
    smooth: bool  # see ``Metric.smooth``
    batched: bool  # see ``Executor.batched``
    slow_float64: bool
    partitioned: bool = False  # the test sets are disjoint, and of about equal size


class Solver(Protocol):
    """Fits one candidate on each of ``data.folds``. It is a frozen dataclass.

    It gets the data of ``Family.extend``, unless it sets ``reads_extension = False``.
    """

    compile_seconds: ClassVar[float]

    @property
    def width(self) -> int:
        """The maximum number of selected columns."""

    def n_bytes(self, shape: Shape) -> int:
        """Return an upper estimate of the working memory for ``shape``."""

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit: ...


@dataclass(frozen=True)
class Family(ABC):
    """Solves the fits of one estimator class on the JAX back end.

    Subclass it as a frozen dataclass, and decorate that with ``register``. Settings of
    any type that change the executable are its fields, and ``read`` fills them.

    Attributes
    ----------
    estimator : type
        The scikit-learn estimator, which also does the refit. Subclasses do not count.
    traced : tuple of str
        Its numeric hyperparameters that can vary without a new executable.
    sorts_rows : bool
        Whether ``fit`` needs the training rows first, so that it can skip the rest.
    compile_fully : bool
        Whether much of its time goes to functions such as ``exp``, so that it pays to
        compile for twice as long on a CPU.
    has_saliency : bool
        Whether ``saliency`` gives feature importances. If not, the guided search ranks
        the columns itself.
    has_traced_importance : bool
        Whether ``saliency`` also runs under ``jit``, on padded JAX arrays.
    runs_eagerly : bool
        Whether ``fit`` also takes NumPy arrays, so that a short job compiles nothing.
    """

    estimator: ClassVar[type]
    traced: ClassVar[tuple[str, ...]] = ()
    sorts_rows: ClassVar[bool] = False
    compile_fully: ClassVar[bool] = False
    has_saliency: ClassVar[bool] = False
    has_traced_importance: ClassVar[bool] = False
    runs_eagerly: ClassVar[bool] = False

    @classmethod
    def read(cls, settings: Params) -> "Family":
        """Return the family for these ``settings``, or raise ``Unsupported``."""
        return cls()

    @classmethod
    def space(cls, settings: Params, mass: float) -> Params:
        """Return the default ``param_distributions`` for ``settings``.

        ``mass`` is the mean sample weight, rounded to a power of ten.
        """
        return {}

    def hypers(self, settings: Params) -> tuple[float, ...]:
        """Return the numbers that ``fit`` receives, from the ``traced`` settings."""
        for name in self.traced:
            if not isinstance(settings[name], Real):
                raise Unsupported(f"{name}={settings[name]!r} is not a number")
        return tuple(float(settings[name]) for name in self.traced)

    @abstractmethod
    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        """Fit ``fold`` with ``hypers`` in pure JAX. This is the reference solver."""

    @property
    def ignores_shifts(self) -> bool:
        """Whether columns may be centred, so that large offsets cost no precision."""
        return False

    def class_factors(
        self, classes: np.ndarray, codes: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        """Return the factor of each class's sample weights.

        A classifier with a ``class_weight`` overrides this. ``classes`` has the sorted
        labels. ``codes`` and ``weight``, of shape (rows,), are the class indices and
        the weights of one fold's training rows.
        """
        return np.ones(len(classes))

    def work(self, shape: Shape, width: int) -> float:
        """Return the approximate operation count of ``fit`` on ``width`` columns."""
        return 2 * shape.n_rows * width * min(width, shape.n_rows)

    def n_bytes(self, shape: Shape, width: int) -> int:
        """Return an upper estimate of the memory of ``fit`` on ``width`` columns."""
        side = min(width, shape.n_rows)
        return 8 * (shape.n_rows * (4 * width + 8 * shape.n_outputs) + 4 * side**2)

    def shortcuts(self, shape: Shape, n_selected: int) -> tuple[Solver, ...]:
        """Return specialized solvers for ``n_selected`` columns, in order of trial.

        Each may fail by returning NaN. On a CPU, one is compiled only once the
        reference solver's counted operations exceed the cost of the compilation.
        """
        return ()

    def extend(self, data: DeviceData) -> DeviceData:
        """Return ``data`` with the arrays that the specialized solvers precompute."""
        return data

    def saliency(self, fold: Fold, fit: Fit, hypers: Hypers) -> np.ndarray:
        """Return each column's importance to ``fit``, of shape (width,).

        ``fold`` and ``fit`` hold the training rows only, unless the family sets
        ``has_traced_importance``: they may then be padded with rows of weight zero.
        """
        raise NotImplementedError

    @classmethod
    def refit_settings(cls, X: Any, n_classes: int) -> Params:
        """Return settings under which the estimator reaches the scored solution.

        ``X`` has shape (rows, columns). ``n_classes`` is 0 for a regression.
        """
        return {}


FAMILIES: dict[type, type[Family]] = {}


def register[AnyFamily: type[Family]](family: AnyFamily) -> AnyFamily:
    """Make ``family`` solve the fits of its ``estimator`` in all later searches."""
    FAMILIES[family.estimator] = family
    return family


class FamilyReader:
    """Turns an estimator's parameters into a family and its traced hyperparameters."""

    def __init__(self, estimator: Any) -> None:
        if type(estimator) not in FAMILIES:
            raise Unsupported(f"{type(estimator).__name__} has no JAX solver")
        self._family_class, self._defaults = (
            FAMILIES[type(estimator)],
            estimator.get_params(),
        )
        self.traced = self._family_class.traced

    def __call__(self, params: Params) -> tuple[Family, tuple[float, ...]]:
        settings = self._defaults | params
        family = self._family_class.read(settings)
        return family, family.hypers(settings)

    def read_hypers(self, family: Family, params: Params) -> tuple[float, ...]:
        """Return the traced hyperparameters of ``params``, whose family is known."""
        return family.hypers(self._defaults | params)


def refit_settings(estimator: Any, X: Any, n_classes: int) -> Params:
    """Return ``Family.refit_settings`` for ``estimator``, or {} if it has no family."""
    family = FAMILIES.get(type(estimator))
    return {} if family is None else family.refit_settings(X, n_classes)


def make_alpha_distribution(mean_weight: float) -> Any:
    """Return the papers' range of alpha, scaled like the loss by ``mean_weight``."""
    return loguniform(1e-5 * mean_weight, 1e5 * mean_weight)


def make_c_distribution(mean_weight: float) -> Any:
    """Return the papers' range of C, scaled inversely by ``mean_weight``."""
    return loguniform(1e-5 / mean_weight, 1e3 / mean_weight)


def read_positive(settings: Params, name: str) -> float:
    """Return ``settings[name]``. Raise ``Unsupported`` unless positive and finite."""
    value = settings[name]
    if not (isinstance(value, float | Real) and 0 < float(value) < math.inf):
        raise Unsupported(f"{name}={value!r} is not a positive finite number")
    return float(value)


def require_setting(settings: Params, name: str, *allowed: Any) -> None:
    """Raise ``Unsupported`` if the estimator has this parameter, with another value."""
    if name in settings and settings[name] not in allowed:
        raise Unsupported(f"{name}={settings[name]!r} has no JAX solver")
