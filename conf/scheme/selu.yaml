activation: selu
