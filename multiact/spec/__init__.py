"""The typed schema: frozen descriptions of what to train. Imports neither torch nor Hydra."""
