"""Putting a scheme into somebody else's model: watch a pass, find its sites, and replace them."""
