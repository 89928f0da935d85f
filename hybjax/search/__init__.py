"""The searches, as functions of a ``Problem`` and a ``Run``."""
