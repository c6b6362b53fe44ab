activation: prelu
