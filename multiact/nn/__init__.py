"""Ordinary PyTorch modules: activation sites, and the models that hold them."""
