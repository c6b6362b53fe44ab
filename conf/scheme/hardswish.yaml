activation: hardswish
