# The two sources together: the paper's rules, with Abs in the palette.
grid:
  dataset: [fashion_mnist, cifar10]
  scheme: [relu, abs, deterministic_triple, alternate_triple, once_triple, everytime_triple]
  scheme.palette: [[abs, relu, tanh]]
  seed: range(5)
