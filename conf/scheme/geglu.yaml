activation: gelu
gated: true
