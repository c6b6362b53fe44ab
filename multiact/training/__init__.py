"""One fit loop, and the protocols that steer it."""
