"""Hydra accepts plugins only from this namespace. The underscore keeps other Hydra programs from
importing ours: `multiact` registers them itself."""

from multiact.config.launchers import PackedLauncher, SlurmLauncher
from multiact.config.sweeper import GridSweeper


class Grids(GridSweeper):
    pass


class Packed(PackedLauncher):
    pass


class Slurm(SlurmLauncher):
    pass
