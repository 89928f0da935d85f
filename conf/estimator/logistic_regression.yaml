_target_: sklearn.linear_model.LogisticRegression
class_weight: null
