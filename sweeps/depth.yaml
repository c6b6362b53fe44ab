# Do gradients survive depth? Glorot's scale alone would favour Abs, so He's is tried too.
grid:
  dataset: mnist
  architecture: narrow_mlp
  architecture.depth: [2, 4, 8, 16, 32]
  architecture.init: [glorot, he]
  scheme: [relu, sigmoid, tanh, selu, abs, deterministic_triple]
  seed: range(5)
