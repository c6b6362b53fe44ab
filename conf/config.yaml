defaults:
  - schema  # the default of every key below dataset, architecture, scheme and training
  - _self_
  - architecture: mlp  # before dataset, which may choose another
  - dataset: digits
  - scheme: vanilla
  - training: default
  - sweep: null
  - override hydra/launcher: packed
  - override hydra/sweeper: grids
  - override hydra/help: multiact
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

seed: 0
precision: float32  # or bfloat16, float64

device: auto  # or cpu, cuda, cuda:N
engine: auto  # or single, pack
workers: null  # default: one per GPU, or per CPU core
baseline: null  # default: vanilla or relu if swept, else the first scheme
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
