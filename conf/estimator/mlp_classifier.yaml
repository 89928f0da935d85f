_target_: sklearn.neural_network.MLPClassifier
activation: logistic
solver: lbfgs
max_iter: 200
