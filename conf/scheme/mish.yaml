activation: mish
