# Paper 1, table 3: the best single run of table 2, in the summary's best_ columns.
defaults:
  - paper1_table2
