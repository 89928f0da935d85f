example: digits  # ships with scikit-learn, and is used while path is null
