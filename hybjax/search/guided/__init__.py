"""The guided search: elimination in each fold, local tuning and the size rule."""
