"""An architecture, a scheme and a seed become an ordinary `nn.Module`."""
