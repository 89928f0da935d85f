"""The scikit-learn classes, and their fitted attributes. They hold no algorithm."""
