_target_: hydra_plugins._multiact.Packed
