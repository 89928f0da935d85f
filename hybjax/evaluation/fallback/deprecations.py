"""Parameters that scikit-learn deprecates, translated so that a fit does not warn."""

from numbers import Real
from typing import Any

from sklearn.linear_model import LogisticRegression


def replace_deprecated_params(estimator: Any) -> Any:
    """Replace ``C`` by ``alpha = 1 / C`` in every logistic regression, in place.

    Nested estimators are included. An invalid ``C`` is left for scikit-learn to reject.
    """
    for member in (estimator, *estimator.get_params().values()):
        if not isinstance(member, LogisticRegression):
            continue
        params = member.get_params(deep=False)
        if "alpha" in params and isinstance(params.get("C"), Real) and params["C"] > 0:
            member.set_params(alpha=1 / float(params["C"]), C="deprecated")
    return estimator
