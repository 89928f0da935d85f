example: diabetes  # ships with scikit-learn, and is used while path is null
