# Do gated units (Shazeer) and squared ReLU (So and others) beat ReLU and GELU on language?
grid:
  dataset: shakespeare
  scheme: [relu, gelu, squared_relu, abs, swiglu]
  seed: range(6)
