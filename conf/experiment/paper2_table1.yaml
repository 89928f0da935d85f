# Paper 2, table 1: HYB against the two baselines, on OpenML's sets of over 100 columns.
defaults:
  - comparison
  - _self_

sets: [dna, ames, philippine, scene, splice, jasmine, topo, madeline, usps, yprop, autouniv, indian_pines, mtp,
       clean2, coil2000, ecg5000, kings, sat11, yeast_ml8, gas_drift, mushroom, sylva_prior, bach, ada_prior]
classification: [dna, philippine, scene, splice, jasmine, madeline, usps, autouniv, indian_pines, clean2,
                 coil2000, ecg5000, yeast_ml8, gas_drift, mushroom, sylva_prior, bach, ada_prior]
methods: [all_features, hyb, three_step]
train_rows: null
max_iter: 250
n_trials: 250
definitions:
  three_step: {tuner: bo}
