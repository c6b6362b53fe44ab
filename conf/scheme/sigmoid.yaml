activation: sigmoid
