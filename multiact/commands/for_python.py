"""The process behind `multiact.sweep`. Its first argument is a file for the outcome."""

import _thread
import os
import pickle
import signal
import sys
from pathlib import Path
from threading import Thread

from multiact.commands.conducting import conduct
from multiact.commands.console import show_log
from multiact.errors import InputError, RunFailed, StoreError


def main() -> None:
    reply, *arguments = sys.argv[1:]
    show_log("multiact")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    Thread(target=_stop_when_input_closes, daemon=True).start()
    outcome: Path | BaseException | None
    try:
        outcome = conduct(arguments, show=lambda text: None, needs_tables=True)
    except InputError as error:
        outcome = InputError(str(error))
    except SystemExit:
        outcome = InputError(f"cannot read the arguments {arguments}: see the log")
    except (RunFailed, StoreError, ChildProcessError) as error:
        outcome = error
    except KeyboardInterrupt:
        return
    Path(reply).write_bytes(pickle.dumps(outcome))


def _stop_when_input_closes() -> None:
    """The caller closes it when it is interrupted, and the system does when the caller dies."""
    os.read(sys.stdin.fileno(), 1)
    _thread.interrupt_main()


if __name__ == "__main__":
    main()
