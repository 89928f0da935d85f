"""The scikit-learn back end, for any estimator and any scorer."""
