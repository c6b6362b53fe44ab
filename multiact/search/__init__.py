"""Finding activations worth a test: proposing them, trying them briefly, keeping the best."""
