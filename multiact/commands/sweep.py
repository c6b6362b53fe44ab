"""The `multiact` command."""

import sys

from multiact.commands.console import as_command


def main() -> None:
    with as_command():
        # Imported here, so that Ctrl-C is quiet from the start.
        from multiact.commands.conducting import conduct

        conduct(sys.argv[1:])
