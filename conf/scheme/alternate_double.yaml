rule: alternate
palette: [sigmoid, tanh]
