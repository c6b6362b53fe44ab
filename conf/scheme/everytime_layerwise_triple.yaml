rule: everytime_layerwise
palette: [sigmoid, tanh, relu]
