"""Stored runs and checkpoints. Imports no torch."""
