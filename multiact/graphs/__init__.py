"""An activation as a graph of elementwise operations, from which every device's code is derived."""
