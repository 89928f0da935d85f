name: consensus
method: hyb
n_runs: 25
n_trials: 120
threshold: null
validation_fraction: 0.2
