"""The two engines: `single` is plain PyTorch, and `pack` trains many runs at once."""
