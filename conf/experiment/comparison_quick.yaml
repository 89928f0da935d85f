# Every method, briefly, on two sets that ship with scikit-learn.
defaults:
  - comparison
  - _self_

data: null
sets: [diabetes, wine]
methods: [ga, pso_original, pso, hyb, adaptive, guided, consensus, all_features, three_step]
train_rows: 80
n_splits: 2
n_particles: 6
max_iter: 3
n_trials: 12
definitions:
  consensus: {n_runs: 3, n_trials: 4}
