"""Errors that are the user's to fix, shown as a message instead of a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A bad config, file or model. The message names the cause."""


class Unfit(InputError):
    """A setting that means nothing to the chosen option, though it may to others of a sweep."""

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(message)
        self.key = key


def unknown(what: str, name: object, choices: Iterable[str]) -> InputError:
    valid = sorted(choices)
    guesses = get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean '{guesses[0]}'?" if guesses else ""
    return InputError(f"unknown {what} '{name}'.{hint} Choose from: {', '.join(valid) or '(none)'}")


@contextmanager
def naming(subject: object) -> Iterator[None]:
    """Start the message of an InputError with what it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{subject}: {error}") from None


class StoreError(Exception):
    """Results cannot be written, as on a full disk, so training on would be in vain."""


class RunFailed(Exception):
    """At least one run raised. The others are stored."""
