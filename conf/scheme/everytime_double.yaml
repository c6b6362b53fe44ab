rule: everytime
palette: [sigmoid, tanh]
