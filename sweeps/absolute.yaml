# Berngardt's LeNets on MNIST. A run takes minutes of one core; on a GPU, add seed='range(20)'.
grid:
  dataset: mnist
  architecture: [lenet, lenet_conv120, lenet_small, lenet_tiny]
  scheme: [tanh, relu, selu, abs]
  training: ladder
  seed: range(5)
