# The order of rows and columns in tables, unless a sweep file has an `order` of its own.
# What is not listed follows, by name or by size.
dataset: [mnist, fashion_mnist, cifar10, monaco, cross, japan]
scheme:
  - vanilla
  - relu
  - deterministic_half
  - deterministic_triple
  - alternate_double
  - alternate_triple
  - once_double
  - once_triple
  - everytime_double
  - everytime_triple
  - once_layerwise_double
  - once_layerwise_triple
  - everytime_layerwise_double
  - everytime_layerwise_triple
  - sigmoid
  - tanh
