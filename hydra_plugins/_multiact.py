"""Our launchers, for sweepers that are not ours.

Hydra accepts plugins only from this namespace. The underscore keeps other Hydra programs from
importing them: `multiact` registers them itself.
"""

from multiact.config.other_sweepers import TrialLauncher


class Packed(TrialLauncher):
    pass


class Slurm(TrialLauncher):
    pass
