# A first table in seconds, with no download.
grid:
  dataset: digits
  scheme: [vanilla, deterministic_triple, once_triple, everytime_triple, sigmoid, tanh, abs]
  training.epochs: 20
  seed: range(5)
