activation: tanh
