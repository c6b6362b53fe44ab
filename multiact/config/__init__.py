"""From a command line and YAML files to a list of runs. Hydra ends here."""
