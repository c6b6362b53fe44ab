"""What a model is asked to do: its targets, its loss and its metrics. Imports no torch."""
