rule: once_layerwise
palette: [sigmoid, tanh]
