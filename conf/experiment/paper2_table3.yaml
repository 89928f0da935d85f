# Paper 2, table 3: table 2's runs at every threshold, in thresholds.csv.
defaults:
  - paper2_table2
