"""L2-penalised logistic regression, binary and multinomial."""

from hybjax.models.logistic.family import LogisticFamily

__all__ = ["LogisticFamily"]
