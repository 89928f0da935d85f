# Any methods on any directory of data files, each with its target last.
defaults:
  - /estimator@regressor: kernel_ridge
  - /estimator@classifier: logistic_regression
  - _self_

kind: comparison
data: ???             # the directory
sets: null            # file names without extensions; default: all
classification: null  # the sets with classes; default: text targets, and whole numbers of at most 10 values
methods: [hyb, guided, all_features]
n_splits: 5
train_rows: 2000      # at most this many, and at most half of a set
n_particles: 15
max_iter: 200
n_trials: 200         # of Bayesian optimisation, in the two baselines
definitions:
  ga: {name: ga}
  pso_original: {name: pso, original: true}
  pso: {name: pso}
  hyb: {name: hyb, gamma: 0.5}  # a list of gammas makes a method of each
  adaptive: {name: adaptive}
  guided: {name: guided}
  network: {name: parsimonious, families: network}  # batched in JAX; ignores the estimators
  consensus: {name: consensus, method: hyb, n_runs: 25, n_trials: 120}
  consensus_pso: {name: consensus, method: pso, n_runs: 25, n_trials: 120}
  all_features: {name: all_features, n_trials: "${experiment.n_trials}"}
  three_step: {name: three_step, tuner: ga, n_trials: "${experiment.n_trials}"}
shard: 0
n_shards: 1
