"""The distribution of some columns given all others, learnt without the target.

Their mean is fitted by forward selection among linear, curved and product terms. A
row's resampled values are those of the rows whose fitted mean and spread are nearest to
its own. Such *donors* give only values that exist, of any type, missing ones included.
"""

from itertools import combinations_with_replacement

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.linalg import orth
from scipy.spatial import KDTree
from scipy.special import chdtri, eval_legendre, ndtr, ndtri

from hybjax.search.confirmation.encoding import (
    MAX_LEVELS,
    RANK_TOLERANCE,
    EncodedTable,
    Features,
    standardise,
    whiten,
)
from hybjax.search.confirmation.statistics import Units, count_effective_rows

# With this many rows for each feature, all linear terms are fitted. That costs a tenth
# of the information, and removes dependences that are too many and too weak to select.
ROWS_PER_FEATURE = 10
FALSE_TERMS = 0.5  # expected of one fit. An extra term costs less than a missing one
MAX_ROUNDS = 4  # of screening, each of which finds what the earlier terms had hidden
MAX_EXPANDED = 6  # features that get a spline and products in one round
KNOTS = ndtri([0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98])  # of normal scores
BASIS_TOLERANCE = 1e-3  # of the largest singular value: less is float32 rounding
MIN_COMPONENT = 0.2  # of one feature's variance: less is the noise of near-duplicates
MAX_COORDINATES = 8  # in which donors are matched. A k-d tree is slow with more
TIE_BREAK = 1e-4  # of a standard deviation, so that equal rows get different donors

FeatureMask = Bool[np.ndarray, " features"]


def _select_forward(
    candidates: Features, residual: Features, free_count: int, critical: float
) -> list[int]:
    """Return the ``candidates`` that greedily and significantly reduce ``residual``.

    ``residual`` has ``free_count`` degrees of freedom, and ``critical`` is the least
    significant chi-squared. The candidates had variance 1 before orthogonalisation.
    """
    row_count, output_count = residual.shape
    gram = (candidates.T @ candidates).astype(float)
    products = (candidates.T @ residual).astype(float)
    total = float(np.square(residual, dtype=float).sum())
    floor, chosen = 10 * RANK_TOLERANCE * row_count, []
    while free_count > row_count / 2 and total > floor:
        norms = np.where(gram.diagonal() > floor, gram.diagonal(), np.inf)
        gains = np.square(products).sum(1) / norms
        best, free_count = int(gains.argmax()), free_count - 1
        total -= gains[best]
        if gains[best] <= critical * max(total, 0) / (free_count * output_count):
            break
        factors = gram[:, best] / gram[best, best]
        products -= np.outer(factors, products[best])
        gram -= np.outer(factors, gram[best])
        chosen.append(best)
    return chosen


class ConditionalModel:
    """Regressions of any features of ``table`` on the remaining ones.

    Rows of one of ``units`` are dependent, and so are less evidence for a term.
    """

    def __init__(self, table: EncodedTable, units: Units) -> None:
        self._table, self._units, values = table, units, table.values
        row_count, feature_count = values.shape
        self._numbers = np.flatnonzero(table.is_number)
        scores = values[:, self._numbers]
        ranks = 2 * ndtr(scores) - 1
        # Any smooth function of one column correlates with it or with one of these.
        self._curves = [
            standardise(curve)
            for curve in (scores**2, eval_legendre(3, ranks), eval_legendre(4, ranks))
        ]
        self._term_count = feature_count + len(self._curves) * len(self._numbers)
        self._inverse_gram = None
        if ROWS_PER_FEATURE * feature_count <= row_count:
            ridge = RANK_TOLERANCE * row_count * np.eye(feature_count)
            self._inverse_gram = np.linalg.inv(values.T @ values + ridge)

    def get_components(self, is_own: FeatureMask) -> Features:
        """Return the leading principal components of the features ``is_own``."""
        return whiten(self._table.values[:, is_own], MIN_COMPONENT)[:, :MAX_LEVELS]

    def _compute_critical(self, outputs: Features, extra_count: int = 0) -> float:
        """Return the chi-squared that a term must pass, with ``extra_count`` more."""
        level = FALSE_TERMS / (self._term_count + extra_count)
        design_effect = len(outputs) / count_effective_rows(outputs, self._units)
        return design_effect * chdtri(outputs.shape[1], level)

    def _screen(self, outputs: Features, is_own: FeatureMask) -> np.ndarray:
        """Return each other feature's evidence for ``outputs``, significant above 1."""
        outputs = outputs - outputs.mean(0)
        strength = np.square(self._table.values.T @ outputs).sum(1)
        for curve in self._curves:
            curved = np.square(curve.T @ outputs).sum(1)
            strength[self._numbers] = np.maximum(strength[self._numbers], curved)
        noise = (
            self._compute_critical(outputs)
            * np.square(outputs).sum()
            / outputs.shape[1]
        )
        return np.where(is_own, 0, strength / max(noise, RANK_TOLERANCE))

    def _make_candidates(
        self, linear: np.ndarray, expanded: np.ndarray
    ) -> tuple[Features, Int[np.ndarray, " terms"]]:
        """Return the ``linear`` features, and splines and products of ``expanded``.

        Each term also gets a label, which the terms of one spline share.
        """
        values, curved = self._table.values, expanded[self._table.is_number[expanded]]
        terms = [values[:, index] for index in linear]
        for index in curved:
            terms += [np.maximum(values[:, index] - float(knot), 0) for knot in KNOTS]
        for degree, factors in (2, expanded), (3, expanded[: MAX_EXPANDED // 2]):
            terms += [
                values[:, list(indices)].prod(1)
                for indices in combinations_with_replacement(factors, degree)
            ]
        labels = np.arange(len(terms))
        hinges = labels[len(linear) :][: len(curved) * len(KNOTS)]
        hinges[:] = hinges[:: len(KNOTS)].repeat(len(KNOTS))
        return standardise(np.array(terms).T), labels

    def remove_linear_fit(self, outputs: Features, is_own: FeatureMask) -> Features:
        """Return ``outputs`` less their least-squares fit on all other features.

        A table with under ``ROWS_PER_FEATURE`` leaves them as they are.
        """
        if (inverse := self._inverse_gram) is None:
            return outputs
        values = self._table.values
        slopes = inverse @ (values.T @ outputs.astype(values.dtype, copy=False))
        # The solution under the constraint that the own features' slopes are zero.
        own = inverse[:, is_own]
        slopes -= own @ np.linalg.solve(own[is_own], slopes[is_own])
        return outputs - values @ slopes.astype(values.dtype)

    def compute_residual(
        self, outputs: Features, is_own: FeatureMask, *, is_sparse: bool = False
    ) -> Features:
        """Return centred ``outputs`` less their fit on the features outside ``is_own``.

        With ``is_sparse``, even a linear term has to be significant.
        """
        basis, free_count = outputs[:, :0], len(outputs) - 1
        effective_count = count_effective_rows(outputs, self._units)
        is_sparse |= effective_count < ROWS_PER_FEATURE * len(is_own)
        if not is_sparse:
            free_count -= int(np.count_nonzero(~is_own))

        def remove_fitted(terms: Features) -> Features:
            terms = terms if is_sparse else self.remove_linear_fit(terms, is_own)
            return terms - basis @ (basis.T @ terms)

        residual, earlier = remove_fitted(outputs), np.empty(0, int)
        for _ in range(MAX_ROUNDS):
            # A product of two features shows in the residual's size, not in its mean.
            size = np.linalg.norm(residual, axis=1, keepdims=True)
            evidence = np.maximum(
                self._screen(residual, is_own), self._screen(size, is_own)
            )
            order = np.argsort(-evidence, kind="stable")[:MAX_LEVELS]
            if not len(linear := order[evidence[order] > 1]):
                break
            # The strongest new features, and then earlier ones to multiply them by.
            expanded = np.append(linear, earlier[~np.isin(earlier, linear)])
            expanded = earlier = expanded[:MAX_EXPANDED]
            terms, labels = self._make_candidates(linear, expanded)
            candidates = remove_fitted(terms)
            critical = self._compute_critical(residual, candidates.shape[1])
            chosen = _select_forward(candidates, residual, free_count, critical)
            if not chosen:
                break
            # A spline's insignificant terms together still hide a dependence.
            whole = np.flatnonzero(np.isin(labels, labels[chosen]))
            has_rows = ROWS_PER_FEATURE * (basis.shape[1] + len(whole)) <= len(outputs)
            added = orth(candidates[:, whole if has_rows else chosen], BASIS_TOLERANCE)
            residual = residual - added @ (added.T @ residual)
            basis, free_count = np.hstack([basis, added]), free_count - added.shape[1]
        return residual

    def find_donors(
        self,
        is_own: FeatureMask,
        residual: Features,
        count: int,
        random: np.random.Generator,
    ) -> Int[np.ndarray, "count rows"]:
        """Return for each row ``count`` others, with like values of the other features.

        ``residual`` is that of the components of ``is_own``.
        """
        squares = np.square(residual).mean(1, keepdims=True)
        noise = self.compute_residual(squares - squares.mean(), is_own, is_sparse=True)
        spread = np.sqrt(np.maximum(squares - noise, 0))
        fitted = np.hstack([self.get_components(is_own) - residual, spread])
        return _find_neighbours(fitted.astype(float), count, random)


def _find_neighbours(
    points: Float[np.ndarray, "rows coordinates"],
    count: int,
    random: np.random.Generator,
) -> np.ndarray:
    centred = points - points.mean(0)
    axes = np.linalg.svd(centred, full_matrices=False)[2][:MAX_COORDINATES]
    projected = centred @ axes.T
    projected += TIE_BREAK * random.standard_normal(projected.shape)
    return KDTree(projected).query(projected, count + 1)[1][:, 1:].T
