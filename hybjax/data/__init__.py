"""Users' tables: their checks, columns, preparation, constraints and splits."""
