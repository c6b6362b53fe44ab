"""What happens inside a worker process: planning, training and saving."""
