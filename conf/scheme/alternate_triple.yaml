rule: alternate
palette: [sigmoid, tanh, relu]
