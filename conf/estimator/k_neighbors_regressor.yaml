_target_: sklearn.neighbors.KNeighborsRegressor
