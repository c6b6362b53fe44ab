# A first table in seconds, with no download.
grid:
  dataset: digits
  architecture.width: 128
  scheme: [vanilla, deterministic_triple, once_triple, everytime_triple, sigmoid, tanh, abs]
  training.epochs: 20
  training.batch_size: 32
  seed: range(5)
