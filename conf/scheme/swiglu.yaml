activation: silu
gated: true
