# A dozen of the most used activations, each at the rate that suits it best on validation data.
grid:
  dataset: fashion_mnist
  scheme: [relu, leaky_relu, prelu, elu, selu, gelu, silu, mish, hardswish, softplus, tanh, sigmoid]
  training.lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
  seed: range(5)
tune: [training.lr]
