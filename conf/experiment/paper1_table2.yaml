# Paper 1, table 2: PSO against HYB over gamma, as means over the runs.
defaults:
  - paper1_table1
  - _self_

sets: [slice, blog, crime, tecator, ailerons, bank, puma]
methods: [pso, hyb, network]
