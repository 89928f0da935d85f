import jax
import numpy as np
import pytest

from hybjax.evaluation.executors import programs
from hybjax.models import host_cholesky, linalg, panels, row_space, tiles


def call_in_float64(function, *arguments):
    with jax.enable_x64():
        return np.asarray(programs.call(function, *arguments))


def make_positive_definite(side):
    root = np.random.default_rng(side).standard_normal((side, side + 3))
    return root @ root.T


@pytest.mark.parametrize("solve", [linalg.solve, panels.solve, tiles.solve])
def test_solutions_are_numpys_and_nan_where_there_is_no_factor(solve):
    matrix, right = make_positive_definite(100), np.arange(100.0)
    assert call_in_float64(solve, matrix, right) == pytest.approx(
        np.linalg.solve(matrix, right)
    )
    assert np.isnan(call_in_float64(solve, -matrix, right)).all()


@pytest.mark.parametrize(
    ("module", "side"), [(linalg, 100), (panels, 100), (tiles, 300), (tiles, 1100)]
)
def test_the_inverse_factor_is_triangular_and_gives_the_inverse(module, side):
    matrix = make_positive_definite(side) + np.eye(side)
    factor = call_in_float64(module.compute_inverse_factor, matrix)
    assert not np.tril(factor, -1).any()
    assert np.abs(factor @ factor.T @ matrix - np.eye(side)).max() < 1e-9
    matrix[-1, -1] = -1
    assert np.isnan(call_in_float64(module.compute_inverse_factor, matrix)).any()


def test_reducing_the_width_keeps_row_products_or_gives_nan():
    X = np.random.default_rng(0).standard_normal((8, 30))
    X[1], X[7] = X[0], 0
    narrow = call_in_float64(row_space.reduce_width, X, 1e-5)
    assert narrow.shape == (8, 8)
    assert narrow @ narrow.T == pytest.approx(X @ X.T, abs=1e-10)
    X[:, 0] *= 1e7
    assert np.isnan(call_in_float64(row_space.reduce_width, X, 1e-5)).all()


@pytest.mark.parametrize("side", [1, 64, 65, 200])
def test_the_host_solver_is_numpys_and_gives_nan_where_there_is_no_factor(side):
    matrix = make_positive_definite(side) + np.eye(side)
    right = np.random.default_rng(0).standard_normal((side, 2))
    expected = np.linalg.inv(matrix)
    assert host_cholesky.invert(matrix.copy()) == pytest.approx(expected, abs=1e-12)
    assert host_cholesky.solve(matrix.copy(), right) == pytest.approx(expected @ right)
    for index in (0, -1):
        indefinite = matrix.copy()
        indefinite[index, index] = -1
        assert np.isnan(host_cholesky.invert(indefinite.copy())).all()
        assert np.isnan(host_cholesky.solve(indefinite, right)).all()
