# Our own way of sweeping, which needs no plugin.
_target_: null
params: null
