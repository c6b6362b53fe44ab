activation: relu6
