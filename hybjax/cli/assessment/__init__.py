"""Measurements of a fitted model, as plain data for a result."""
