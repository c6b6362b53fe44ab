"""What a run's id covers beyond its settings: the user's data and code."""
