# Paper 1, table 4: HYB against the two baselines, with kernel ridge.
defaults:
  - comparison
  - _self_

sets: [slice, blog, crime, tecator, ailerons, bank, puma, pol, cpu, elevators, meta, bodyfat, housing,
       concrete, pm10, no2, strike]
classification: []
methods: [all_features, hyb, three_step]
n_splits: 10
