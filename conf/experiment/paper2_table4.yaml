# Paper 2, table 4: the consensus over HYB and over PSO.
defaults:
  - paper2_table2
  - _self_

methods: [consensus, consensus_pso]
