# Paper 2, table 5: the consensus against the three-step baseline.
defaults:
  - paper2_table2
  - _self_

methods: [consensus, three_step]
n_splits: 10
