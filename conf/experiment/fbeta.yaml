# Paper 2, section 3.1: 121,600 cells of 10 seeds.
kind: fbeta
methods: [ga, pso, hyb]  # or adaptive, which takes some twenty times as long a run
gamma: [0.005, 0.007, 0.01, 0.015, 0.02, 0.03, 0.05, 0.08, 0.13, 0.21, 0.35, 0.56, 1.1, 1.17]
n_particles: [5, 10, 15, 20, 25, 30, 35, 40]
n_features: [50, 150, 250, 350]
n_relevant: [5, 25, 45, 65, 85, 105, 125, 145, 165, 185, 205, 225, 245, 265, 285, 305]
max_share: 0.9  # of the features that may be relevant
beta: [0.20, 0.26, 0.32, 0.38, 0.44, 0.50, 0.56, 0.62, 0.68, 0.74, 0.80, 0.86, 0.92,
       0.98, 1.04, 1.10, 1.16, 1.22, 1.28, 1.34, 1.40, 1.46, 1.52, 1.58, 1.64]
n_seeds: 10
max_iter: 300
patience: 35
shard: 0
n_shards: 1
