app_name: multiact
header: multiact tells you whether a choice of activation functions really helps.
footer: Use --hydra-help for Hydra's own flags, and multiact-collect to rebuild tables.
template: |
  ${hydra.help.header}

    multiact -m sweep=demo
    multiact dataset=mnist scheme=once_triple
    multiact -m dataset=mnist,cifar10 scheme=relu,abs seed='range(5)' training.lr=1e-3,3e-3
    multiact -m scheme=relu,gelu,abs seed=auto margin=0.5
    multiact -m dataset=table dataset.path=houses.csv dataset.label=price scheme=relu,snake seed=auto
    multiact -m sweep=search dataset=mnist1d
    multiact -m sweep=paper dry_run=true

  == Groups (group=option) ==

  $APP_CONFIG_GROUPS
  == Settings (key=value) ==

  $CONFIG
  ${hydra.help.footer}
