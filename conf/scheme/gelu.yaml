activation: gelu
