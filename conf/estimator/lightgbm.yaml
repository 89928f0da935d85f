_target_:
  classification: lightgbm.LGBMClassifier
  regression: lightgbm.LGBMRegressor
verbose: -1
