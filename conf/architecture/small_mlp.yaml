defaults:
  - mlp
  - _self_

width: 100
depth: 2
