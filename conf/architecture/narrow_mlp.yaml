defaults:
  - mlp
  - _self_

width: 32
depth: 8
init: glorot
