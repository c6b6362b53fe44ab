"""What the other packages talk about: frozen descriptions of what to train. No torch, no Hydra."""
