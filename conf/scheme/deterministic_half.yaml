rule: deterministic
palette: [sigmoid, tanh]
