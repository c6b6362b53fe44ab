"""What is kept on disk: runs, checkpoints, and which runs a sweep has. Imports no torch."""
