"""Target encoding of the categories that have many values.

A split on such a category picks from exponentially many subsets, so it fits noise and
inflates the column's gain. An out-of-fold mean of the target does neither.
"""

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from hybjax.problem.training_data import TrainingData

MAX_NATIVE_CATEGORIES = 8  # LightGBM's own splits do as well up to here
FOLD_COUNT = 5  # scikit-learn's default


def find_encoded(code_counts: np.ndarray) -> np.ndarray:
    """Return the indices of the columns to encode, from each one's ``code_counts``."""
    return np.flatnonzero(code_counts > MAX_NATIVE_CATEGORIES)


def make_encoder_target(rows: TrainingData) -> np.ndarray:
    """Return class indices for several classes, and otherwise a float for each row."""
    if rows.target.raw_score_count > 1:
        return rows.target.encode_values(rows.y)
    encoding = rows.target.encode_least_squares(rows.y, rows.weight)
    return encoding.reduce_outputs(encoding.values)[:, 0]


def make_encoder(y: np.ndarray, seed: int) -> TargetEncoder:
    """Return an unfitted encoder for ``y``, a result of ``make_encoder_target``."""
    folds = KFold(min(FOLD_COUNT, len(y)), shuffle=True, random_state=seed)
    is_multiclass = y.dtype.kind != "f" and len(np.unique(y)) > 2
    return TargetEncoder(
        target_type="multiclass" if is_multiclass else "continuous", cv=folds
    )


def make_encoding_step(
    code_counts: np.ndarray, y: np.ndarray, seed: int
) -> tuple[ColumnTransformer, np.ndarray]:
    """Return a step that moves the encoded columns last, and the others' indices."""
    encoded = find_encoded(code_counts)
    plain = np.setdiff1d(np.arange(len(code_counts)), encoded)
    parts = [
        ("plain", "passthrough", plain.tolist()),
        ("target", make_encoder(y, seed), encoded.tolist()),
    ]
    return ColumnTransformer(parts).set_output(transform="default"), plain
