defaults:
  - file
  - _self_

example: wine  # ships with scikit-learn, and is used while path is null
