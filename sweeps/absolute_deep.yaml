# The preprint's eight deep LeNets: one activation in the body, and one in the 20 added layers.
grid:
  dataset: mnist
  architecture: lenet_deep
  training: ladder
grids:
  - {scheme: [tanh, abs]}
  - {scheme: [tanh, abs], scheme.sites.added: [relu, selu]}
  # The preprint starts these two a rung lower.
  - {scheme: tanh, scheme.sites.added: abs, training.lr: 1.0e-4, training.rungs: 3}
  - {scheme: abs, scheme.sites.added: tanh, training.lr: 1.0e-4, training.rungs: 3}
