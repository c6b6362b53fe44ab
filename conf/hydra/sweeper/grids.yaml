_target_: hydra_plugins._multiact.Grids
params: null
