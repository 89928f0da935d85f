_target_: sklearn.tree.DecisionTreeRegressor
