"""The functions for Python programs that have no other home: `load`, `sweep` and `compare`."""
