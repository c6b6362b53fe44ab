"""Hydra and OmegaConf end here: what leaves this package is frozen and typed."""
