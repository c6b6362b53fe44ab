# 2N + 1 hidden units for N = 2 inputs.
defaults:
  - mlp
  - _self_

width: 5
init: glorot
scaling: raw
