"""A wide table reduced to as many columns as rows, in NumPy or JAX."""

import numpy as np
from jaxtyping import Float

from hybjax.models.array_ops import AnyArray, Square, factorize, get_namespace

JITTER = 1e-13  # relative to the diagonal: exceeds a singular matrix's rounding error
ACCURACY = 1e-4  # the documented accuracy of scores


def compute_gram_root(products: Square, penalty: AnyArray) -> Square:
    """Return rows whose inner products are ``products``, or NaN if too imprecise.

    An L2-penalised linear model makes the same predictions on them, with the same norm,
    as on the original rows. ``penalty`` is its alpha over the largest weight.
    """
    xp = get_namespace(products)
    jitter = JITTER * products.diagonal() + 1e-30  # a row of padding has zero norm
    root = factorize(products, jitter)
    is_precise = (jitter < ACCURACY * (root.diagonal() ** 2 + penalty)).all()
    return xp.where(is_precise, root, np.nan)


def reduce_width(
    X: Float[AnyArray, "rows width"], penalty: AnyArray
) -> Float[AnyArray, "rows d"]:
    """Return inputs equivalent to ``X`` for a linear model, with ``d <= rows``.

    ``penalty`` is as in ``compute_gram_root``.
    """
    return X if X.shape[1] <= len(X) else compute_gram_root(X @ X.T, penalty)
