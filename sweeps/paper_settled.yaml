# The paper's winner against vanilla, on seeds that sweep=paper has not seen. The margin is half
# of the smallest gain that the paper reports.
defaults:
  - paper
  - _self_

grid:
  scheme: [vanilla, once_layerwise_triple]
  seed: auto
  first_seed: 100
  max_seeds: 100
  margin: 0.5
