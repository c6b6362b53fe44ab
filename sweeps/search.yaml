# Search for an activation, and then test the finalists against these rivals and the catalogue's
# best, each at its own rate. The `search` keys set the budget and the space.
searches: true
grid:
  scheme: [relu, gelu, silu, elu, mish, tanh, abs]
  training.validation: 0.1
  seed: range(8)
