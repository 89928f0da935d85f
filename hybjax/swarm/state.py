"""A run's settings, what it carries between iterations, and what a method must do."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from hybjax.keys import stored_as

SELECTION_THRESHOLD = 0.5  # the lowest gene that selects its feature

Seed = UInt32[Array, "2"]
Seeds = UInt32[Array, "seeds 2"]
Genes = Float[Array, "particles genes"]
Order = Int[Array, " particles"]  # the particles from the first rank to the last
Scalar = Any  # a Python number, or an array under jit and vmap


class Candidates(NamedTuple):
    """Positions decoded for a fitness function."""

    params: Float[Array, "... params"]  # in [0, 1]
    masks: Bool[Array, "... features"]


class SortKey(NamedTuple):
    """A score, higher being better, and the complexity that breaks near-ties."""

    score: Float[Array, "..."]
    n_features: Int[Array, "..."]
    model_complexity: Float[Array, "..."]
    cost: Float[Array, "..."] | None = None

    @property
    def complexity(self) -> tuple[Array, ...]:
        """The measures of complexity, in the order in which they are compared."""
        measures = self.cost, self.n_features, self.model_complexity
        return tuple(measure for measure in measures if measure is not None)

    def take(self, index: Any) -> Self:
        return jax.tree.map(lambda values: values[index], self)

    def where(self, condition: Array, other: Self) -> Self:
        """Return this key where ``condition`` holds, and ``other`` elsewhere."""
        return jax.tree.map(lambda a, b: jnp.where(condition, a, b), self, other)


class Limits(NamedTuple):
    """Constraints on masks, as ``make_limits`` builds them.

    Arrays have shape (feature genes,).
    """

    sizes: np.ndarray  # the feature count of each gene
    forced: np.ndarray | None = None
    max_features: Scalar | None = None
    min_features: Scalar | None = None
    costs: np.ndarray | None = None
    max_cost: Scalar | None = None
    reserve: np.ndarray | None = None  # a mask that meets min_features and both maxima


class State(NamedTuple):
    """A run between two iterations.

    Once it is ``done``, its ``best``, ``best_merit`` and ``iteration`` stay the same.
    """

    seed: Seed
    iteration: Int[Array, ""]
    stall_count: Int[Array, ""]  # iterations since the best score last rose
    done: Bool[Array, ""]
    position: Genes
    sort_key: SortKey  # of the positions last scored
    is_elite: Bool[Array, " particles"]  # unchanged, so their sort keys stay
    best: Float[Array, " genes"]
    best_merit: SortKey
    memory: Any  # the method's own: any pytree whose shapes do not change


@runtime_checkable
class Method(Protocol):
    """How a swarm proposes candidates.

    A method is a frozen dataclass of settings, registered as a pytree, so that
    ``vmap`` can sweep them. ``init`` and ``tell`` do the rest: they rank, keep the
    best, stop, clip positions to [0, 1] and enforce the limits.
    """

    def start(
        self, swarm: "Swarm", seeds: Seeds, given: Genes | None
    ) -> tuple[Genes, Any]:
        """Return the initial positions, of shape ``swarm.shape``, and the memory.

        ``given`` holds the caller's initial positions, or is None. ``seeds`` are four
        independent seeds, and ``sampling.split_seed`` makes more.
        """

    def advance(self, swarm: "Swarm", seed: Seed, state: State, order: Order) -> State:
        """Return ``state`` with its next ``position`` and ``memory``.

        ``state.sort_key`` is that of ``state.position``. ``order`` has the particles'
        indices, best first. ``seed`` differs in each iteration.
        """

    def local(self, n_features: int) -> Self:
        """Return the variant for local search. It keeps non-default settings."""
        return self


@stored_as(
    "Swarm",
    *("method", "n_features", "n_particles", "blended", "max_iter", "patience"),
    *("tolerance", "min_gain", "limits"),
)
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Swarm:
    """The settings of a run. All but the three that fix array shapes are traced.

    A position holds one gene in [0, 1] per hyperparameter, then one per feature.

    Parameters
    ----------
    method : Method
        Such as ``Hyb()`` or ``Adaptive()``.
    n_features : int
        The number of feature genes.
    n_particles : int, default=15
        Candidates in each iteration.
    blended : tuple of bool, default=()
        A flag per hyperparameter: true for a number, whose nearby values are alike,
        and false for a choice.
    max_iter : int, default=250
        The maximum number of iterations.
    patience : int, default=35
        The run stops after this many iterations in which the best score did not rise.
    tolerance : float, default=0.001
        Scores this close are equal, and the simpler candidate ranks first.
    min_gain : float, default=1e-9
        The minimum increase that counts for ``patience``.
    limits : Limits, optional
        Constraints that every candidate meets, from ``make_limits``.
    """

    method: Method
    n_features: int = field(metadata={"static": True})
    n_particles: int = field(default=15, metadata={"static": True})
    blended: tuple[bool, ...] = field(default=(), metadata={"static": True})
    max_iter: Scalar = 250
    patience: Scalar = 35
    tolerance: Scalar = 1e-3
    min_gain: Scalar = 1e-9
    limits: Limits | None = None

    @property
    def n_params(self) -> int:
        return len(self.blended)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_particles, self.n_params + self.n_features

    @property
    def is_feature(self) -> Bool[np.ndarray, " genes"]:
        return np.arange(self.shape[1]) >= self.n_params

    @property
    def is_blended(self) -> Bool[np.ndarray, " genes"]:
        return np.pad(np.array(self.blended, dtype=bool), (0, self.n_features))

    def decode(self, position: Float[Array, "... genes"]) -> Candidates:
        """Split ``position`` into hyperparameter genes and feature masks."""
        features = position[..., self.n_params :]
        return Candidates(
            position[..., : self.n_params], features >= SELECTION_THRESHOLD
        )


def make_numeric_field(default: Any, maximum: float = np.inf) -> Any:
    """Return a method's field, which ``as_method`` checks to be in [0, ``maximum``]."""
    return field(default=default, metadata={"maximum": maximum})
