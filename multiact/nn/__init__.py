"""Ordinary PyTorch modules: activation sites, and the blocks that our architectures are made of."""
