rule: deterministic
palette: [sigmoid, tanh, relu]
