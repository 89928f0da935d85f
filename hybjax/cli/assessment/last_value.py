"""The history of a panel: each row's group at its previous time."""

import numpy as np
import pandas as pd


def find_last_values(
    values: np.ndarray, groups: np.ndarray, times: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Return the mean of ``values`` in each row's group, at the group's previous time.

    ``values`` and the result have shape (rows, outputs), and the other arguments have
    shape (rows,). A row at its group's first time gets NaN.
    """
    keys = [pd.factorize(groups)[0], times]
    periods = pd.DataFrame(values * weight[:, None]).groupby(keys)
    means = periods.sum().div(pd.Series(weight).groupby(keys).sum(), axis=0)
    return means.groupby(level=0).shift().to_numpy()[periods.ngroup()]
