activation: abs
