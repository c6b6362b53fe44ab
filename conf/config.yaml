defaults:
  - schema  # the default of every key below dataset, architecture, scheme and training
  - _self_
  - architecture: mlp  # these two come before dataset, which may choose others
  - training: default
  - dataset: digits
  - scheme: vanilla
  - sweep: null
  - override hydra/launcher: packed
  - override hydra/sweeper: grids
  - override hydra/help: multiact
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0  # or auto, which adds seeds until each comparison is settled
precision: float32  # or bfloat16, float64

metric: null  # default: accuracy, rmse or loss, by task. Also balanced_accuracy, r2
baseline: null  # default: vanilla or relu if swept, else the first row
focus: null  # one row, to test against each of the others
compare: null  # the setting whose values are the rows. Default: scheme
margin: null  # a difference too small to matter, in the metric's units
max_seeds: null  # for seed=auto. Default: 50
first_seed: null  # for seed=auto. Default: 0

device: auto  # or cpu, cuda, cuda:N
engine: auto  # or single, pack
workers: null  # default: one per GPU, or per CPU core
data_dir: ${oc.env:MULTIACT_DATA,'~/.cache/multiact'}
output_dir: outputs
name: null  # default: the sweep file's name, else date and time
save_weights: false
dry_run: false
rerun: false
checkpoint_seconds: 30

hydra:
  output_subdir: null
  sweep:
    dir: ${output_dir}/.hydra
    subdir: .
