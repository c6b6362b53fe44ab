"""From runs to stored results: planning packs, and training them here or on Slurm."""
