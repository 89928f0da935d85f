"""A candidate as the objective that the descent minimises, and its result as a fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from hybjax.models import array_ops, selection
from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.models.base import Fit, Shape
from hybjax.models.logistic.descent.rounds import (
    MAX_HESSIAN_SIDE,
    DescentState,
    minimise_objective,
)
from hybjax.models.logistic.descent.steps import Objective, Point, compute_residuals
from hybjax.models.logistic.newton import ABSENT_LOGIT


@dataclass(frozen=True)
class DescentSolver:
    widths: selection.Widths
    intercept: bool
    n_classes: int
    tolerance: float
    sample: bool  # estimate multinomial Hessians from a sample of the rows
    dtype: str = "float64"

    compile_seconds: ClassVar[float] = 3.0  # in both precisions

    @property
    def width(self) -> int:
        return self.widths[-1]

    def n_bytes(self, shape: Shape) -> int:
        d = min(self.width, shape.n_rows)
        side = max(d, min(d * (self.n_classes - 1), MAX_HESSIAN_SIDE))
        by_row = 3 * self.width + 12 * shape.n_folds * self.n_classes
        return 8 * (shape.n_rows * by_row + 4 * side**2)

    def _make_design(
        self, data: DeviceData, index: Index, alpha: Array
    ) -> tuple[Array, Callable[[], Array] | None]:
        """Return the design matrix and, if it is float32, a function for float64's."""
        build_design = partial(
            selection.build_design_matrix,
            index=index,
            widths=self.widths,
            intercept=self.intercept,
            alpha=alpha,
        )
        if self.dtype == "float64":
            return build_design(data), None
        if data.rounded is not None and self.width <= len(data.target):
            rounded = build_design(data._replace(columns=data.rounded))
            return rounded, partial(build_design, data)
        exact = build_design(data)
        return exact.astype(self.dtype), lambda: exact

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        design, exact = self._make_design(data, index, hypers[0])
        weight = data.folds.train_weight.astype(self.dtype)
        labels = (data.target == jnp.arange(self.n_classes)[:, None]).astype(self.dtype)
        class_weight = labels @ weight.T
        is_present = class_weight > 0
        logits = jnp.where(is_present[..., None], jnp.zeros_like(weight), ABSENT_LOGIT)
        alpha = jnp.full(len(weight), hypers[0], self.dtype)
        if self.n_classes == 2:
            labels, logits = labels[1:], logits[1:] - logits[:1]
        else:
            # Doubled for two classes, as in ``newton``.
            alpha = jnp.where(is_present.sum(0) == 2, 2 * alpha, alpha)
        penalty = alpha[:, None] * (jnp.arange(len(design)) < len(design) - 1)
        # The intercept has no penalty, but the rarest class bounds its curvature.
        min_class_weight = class_weight.min(0, initial=jnp.inf, where=is_present)
        objective = Objective(
            design=design,
            by_row=array_ops.copy_transpose(design),
            labels=labels[:, None],
            weight=weight,
            penalty=penalty,
            min_curvature=penalty.at[:, -1].set(jnp.minimum(alpha, min_class_weight)),
            column_scale=jnp.sqrt((design**2).mean(1)),
            exact_design=exact,
            tolerance=self.tolerance,
        )
        # Below this, the penalty is lost in the rounding of a Hessian.
        largest = objective.column_scale.max() ** 2 * len(data.target) * weight.max()
        is_resolved = hypers[0] >= jnp.finfo(self.dtype).eps * largest
        zeros = jnp.zeros((len(labels), *penalty.shape), self.dtype)
        start = Point(zeros, logits, compute_residuals(logits, objective.labels))
        state = DescentState(start, is_resolved & (is_present.sum(0) > 1))
        end, is_active = minimise_objective(objective, state, self.sample)
        logits = jnp.moveaxis(end.logits, 0, -1).astype(float)
        if self.n_classes == 2:
            logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        is_failed = is_active | ~is_resolved
        return Fit(
            prediction=jnp.where(is_failed[:, None, None], jnp.nan, logits),
            internal=(end.weights[..., :-1] ** 2).sum((0, 2)).astype(float),
        )
