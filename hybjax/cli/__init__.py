"""The ``hybjax`` command."""
