"""The `multiact` command."""

from multiact.console import as_command


def main() -> None:
    with as_command():
        # Imported here, so that Ctrl-C is quiet from the start and workers never load Hydra.
        from multiact.config.application import run

        run()
