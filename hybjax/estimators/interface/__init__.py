"""The user-facing parts of a search: validation, docstrings and result tables."""
