# Paper 2, table 2: the consensus against all features. thresholds.csv has the row for 0.5.
defaults:
  - comparison
  - _self_

sets: [slice, blog, crime, ailerons, bank, puma, pol, sat11, ames, kings, mtp, topo, yprop]
classification: []
methods: [all_features, consensus]
n_trials: 250
