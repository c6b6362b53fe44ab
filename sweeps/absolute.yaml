# Berngardt's LeNets on MNIST. A run takes minutes of one core; on a GPU, add seed='range(20)'.
grid:
  dataset: mnist
  scheme: [tanh, relu, selu, abs]
  training: ladder
grids:
  - {architecture: [lenet, lenet_conv120], seed: range(3)}
  - {architecture: [lenet_small, lenet_tiny], seed: 0}
