"""Cross-validation of batches of candidates, in JAX or in scikit-learn."""
