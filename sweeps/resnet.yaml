# Does the paper's winning scheme carry over to a standard network? The recipe is short.
grid:
  dataset: cifar10
  architecture: resnet20
  scheme: [relu, gelu, abs, once_layerwise_triple]
  training: short_cycle
  seed: range(8)
