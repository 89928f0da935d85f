"""The choice among the subsets that elimination found, and the no-skill model."""
