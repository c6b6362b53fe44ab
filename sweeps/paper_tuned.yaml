# The paper's rows with Adam, each at the rate that suits it best on validation data.
defaults:
  - paper
  - _self_

grid:
  seed: range(5)
grids:
  - {dataset: [mnist, fashion_mnist], training.lr: [3.0e-4, 1.0e-3, 3.0e-3]}
  - {dataset: cifar10, training.lr: [1.0e-3, 3.0e-3, 1.0e-2]}
tune: [training.lr]
