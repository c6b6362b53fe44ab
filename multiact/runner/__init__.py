"""From a list of runs to their records. Imports neither torch nor Hydra."""
