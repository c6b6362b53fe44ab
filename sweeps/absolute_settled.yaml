# Abs against ReLU, on seeds that sweep=absolute has not seen. The margin is under half of the
# smaller gain that the preprint reports.
grid:
  dataset: mnist
  architecture: [lenet, lenet_conv120]
  scheme: [relu, abs]
  training: ladder
  seed: auto
  first_seed: 100
  max_seeds: 20
  margin: 0.1
