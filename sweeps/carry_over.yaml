# Do the finalists of the two published searches keep their lead away from where they were found?
# A residual network is costly, so it gets one rate, and the finalist that each search ranked first.
grid:
  seed: range(5)
grids:
  - dataset: fashion_mnist
    architecture: cnn
    training.lr: [3.0e-4, 1.0e-3, 3.0e-3, 1.0e-2]
    scheme:
      - relu
      - gelu
      - celu
      - &from_cifar10 log1p(square(x)) + x + erf(x)
      - square(x) * 0.5 + sin(x) + x
      - asinh(square(x) * 0.5) + sin(x) + x
      - &from_mnist1d softsign(-2 * x) * square(x)
      - x * abs(log1p(sigmoid(x)) + x)
      - softsign(x) * square(tanh(x - 0.25) + x)
  - dataset: cifar10
    architecture: resnet20
    training: short_cycle
    training.validation: 0.1
    scheme: [relu, *from_cifar10, *from_mnist1d]
tune: [training.lr]
