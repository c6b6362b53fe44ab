# Berngardt's LeNets on MNIST.
grid:
  dataset: mnist
  architecture: [lenet, lenet_small, lenet_tiny, lenet_conv120]
  scheme: [tanh, relu, selu, abs]
  training: ladder
  seed: range(3)
