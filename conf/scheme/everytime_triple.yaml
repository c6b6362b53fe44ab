rule: everytime
palette: [sigmoid, tanh, relu]
