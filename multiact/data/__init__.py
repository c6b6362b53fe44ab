"""Data sets, from their files to resident tensors."""
