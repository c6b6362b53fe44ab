rule: once
palette: [sigmoid, tanh, relu]
