activation: relu
gated: true
