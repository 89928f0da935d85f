"""A result as a terminal summary and as a self-contained HTML page."""
