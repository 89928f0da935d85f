"""The papers' experiments: the Fbeta study and the comparisons of methods."""
