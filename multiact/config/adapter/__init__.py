"""The only code that touches Hydra's private API, which is why Hydra is pinned to 1.3."""
