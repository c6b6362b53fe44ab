# The 13 models of Nijhawan and Dhar Choudhury, and two controls.
grid:
  scheme:
    - vanilla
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
  scheme.at_eval: sample
  seed: range(10)
grids:
  - {dataset: [mnist, fashion_mnist], training: paper_mlp}
  - {dataset: cifar10, training: paper_cnn}
