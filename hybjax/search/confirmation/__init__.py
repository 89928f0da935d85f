"""Tests of whether each column adds information beyond the others."""

from hybjax.search.confirmation.procedure import Confirmation, confirm_columns

__all__ = ["Confirmation", "confirm_columns"]
