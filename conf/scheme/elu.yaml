activation: elu
