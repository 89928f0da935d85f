_target_: sklearn.neural_network.MLPRegressor
activation: logistic
solver: lbfgs
max_iter: 200
