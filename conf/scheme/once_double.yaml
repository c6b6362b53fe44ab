rule: once
palette: [sigmoid, tanh]
