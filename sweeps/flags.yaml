# Can five hidden units learn a flag? For two hidden layers, add architecture.depth=2.
grid:
  dataset: [monaco, cross, japan]
  scheme: [relu, abs]
  training: flags
  seed: range(100)
