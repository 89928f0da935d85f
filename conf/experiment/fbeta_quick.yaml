# A corner of the Fbeta study, in seconds.
defaults:
  - fbeta
  - _self_

gamma: [0.02, 0.56]
n_particles: [15]
n_features: [50]
n_relevant: [5, 25]
beta: [0.98, 1.34, 1.64]
n_seeds: 3
