activation: silu
