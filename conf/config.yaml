# The options and their defaults are in hybjax/cli/options.py, and in hybjax --help.
defaults:
  - hybjax_options
  - _self_
  - data: diabetes
  - estimator: auto
  - method: auto
  - experiment: null
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

hydra:
  job:
    name: hybjax
  output_subdir: null  # results record their own config
  run:
    dir: .  # a job makes its own folder, once it has something to write
  sweep:
    dir: ${hybjax_sweep:${output},multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}}
