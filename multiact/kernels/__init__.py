"""The loops that a pack spends its time in, for each kind of device."""
