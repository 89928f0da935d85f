"""Kernel ridge with the rbf kernel, by one Cholesky factorisation for each fold.

It is in float64, since float32 misses the documented accuracy of 1e-4 below alpha 0.03,
where most candidates lie.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from scipy.stats import loguniform
from sklearn.kernel_ridge import KernelRidge

from hybjax.models import array_ops, linalg, selection
from hybjax.models.arrays import Hypers
from hybjax.models.base import (
    Family,
    Fit,
    Fold,
    Shape,
    Solver,
    make_alpha_distribution,
    read_positive,
    register,
    require_setting,
)
from hybjax.models.kernel_ridge import rbf
from hybjax.models.kernel_ridge.iterative import IterativeSolver
from hybjax.models.kernel_ridge.shared_factor import SharedFactorSolver
from hybjax.models.ridge import RidgeFamily
from hybjax.space import Params

KERNELS_WITH_GAMMA = ("rbf", "laplacian", "poly", "polynomial", "sigmoid", "chi2")
ENTRY_WORK = 150  # an entry's exponential and copies, as multiplications
# Iterating is faster from these row counts: fewer if the folds share each product.
MIN_ITERATIVE_ROWS, MIN_ITERATIVE_ROWS_UNSHARED = 400, 2000
MAX_ITERATED_FOLDS = 20  # each has a preconditioner of its own


@register
@dataclass(frozen=True)
class KernelRidgeFamily(Family):
    estimator = KernelRidge
    traced = ("alpha", "gamma")
    sorts_rows = True
    compile_fully = True

    @classmethod
    def read(cls, settings: Params) -> Family:
        require_setting(settings, "kernel", "rbf", "linear")
        if settings["kernel"] == "linear":
            return RidgeFamily(intercept=False, dual_norm=True)
        return cls()

    @classmethod
    def space(cls, settings: Params, mass: float) -> Params:
        space = {"alpha": make_alpha_distribution(mass)}
        if settings["kernel"] in KERNELS_WITH_GAMMA:
            space["gamma"] = loguniform(1e-5, 1e3)
        return space

    def hypers(self, settings: Params) -> tuple[float, ...]:
        gamma = 0 if settings["gamma"] is None else read_positive(settings, "gamma")
        return read_positive(settings, "alpha"), gamma

    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        X, train = fold.X, slice(fold.n_train)
        norms = jnp.square(X).sum(1)
        alpha, gamma = hypers[0], rbf.resolve_gamma(hypers[1], fold.n_selected, norms)
        products = X @ array_ops.copy_transpose(X[train])
        kernel = rbf.compute_kernel(gamma, products, norms, norms[train])
        root = jnp.sqrt(fold.weight[train])
        system = rbf.build_system(kernel[train], root, alpha)
        dual = root[:, None] * linalg.solve(system, root[:, None] * fold.y[train])
        return Fit(kernel @ dual, jnp.square(dual).sum())

    @property
    def ignores_shifts(self) -> bool:
        return True

    def work(self, shape: Shape, width: int) -> float:
        n_entries = shape.n_rows * shape.n_train
        return n_entries * (2 * width + ENTRY_WORK) + shape.n_train**3 / 3

    def n_bytes(self, shape: Shape, width: int) -> int:
        by_row = 4 * shape.n_train + 3 * width + 8 * shape.n_outputs
        return 8 * shape.n_rows * by_row

    def shortcuts(self, shape: Shape, n_selected: int) -> tuple[Solver, ...]:
        if shape.n_outputs > 1:
            return ()
        widths, solvers = selection.list_bucket_widths(shape, 0.75), list[Solver]()
        shares_rows = shape.complementary and shape.n_folds > 2
        # The iterations read all rows, so a fold must train on most of them.
        is_fold_large = shape.n_train >= max(
            MIN_ITERATIVE_ROWS_UNSHARED, 0.7 * shape.n_rows
        )
        is_large = shape.n_rows >= MIN_ITERATIVE_ROWS if shares_rows else is_fold_large
        prefers_float32 = shape.slow_float64 or not shape.batched
        if is_large and prefers_float32 and shape.n_folds <= MAX_ITERATED_FOLDS:
            solvers.append(IterativeSolver(widths))
        if shares_rows:
            is_ordered = shape.batched and shape.partitioned
            solvers.append(SharedFactorSolver(widths, shape.batched, is_ordered))
        return tuple(solvers)
