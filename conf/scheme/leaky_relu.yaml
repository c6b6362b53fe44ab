activation: leaky_relu
