# Paper 1, table 1: GA, both PSOs and HYB over gamma, with an MLP. Adaptive and the network are ours.
defaults:
  - comparison
  - override /estimator@regressor: mlp_regressor
  - _self_

sets: [crime]
methods: [ga, pso_original, pso, hyb, adaptive, network]
train_rows: null
n_particles: 40
definitions:
  hyb:
    gamma: [0.02, 0.04, 0.06, 0.1, 0.12, 0.14, 0.16, 0.18, 0.2, 0.22, 0.24, 0.26, 0.28,
            0.3, 0.32, 0.34, 0.36, 0.38, 0.4, 0.45, 0.5, 0.55, 0.6, 0.7, 0.8, 0.9]
