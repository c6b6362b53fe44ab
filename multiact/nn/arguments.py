"""A scheme from the arguments of `convert` and `MultiActivation`, which may be Python objects."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, TypedDict, Unpack

from pydantic import Field

from multiact.errors import InputError, unknown
from multiact.nn.functions import found, keywords_of
from multiact.spec.activation import Activation
from multiact.spec.scheme import AtEval, Scheme

Entry = str | Callable[..., Any]  # a name, an import path, a formula, a function, class or module


class SchemeSettings(TypedDict, total=False):
    """As the `scheme.` keys of the same names."""

    palette: Sequence[Entry] | None
    at_eval: AtEval | None
    args: Mapping[str, Any] | None
    learn: Sequence[str] | None
    learn_per: Literal["site", "unit"] | None


class _SchemeOfObjects(Scheme):
    objects: dict[str, Any] = Field(default_factory=dict)  # by the entry that stands for each

    def activation(self, entry: str) -> Activation:
        return replace(super().activation(entry), given=self.objects.get(entry))


def scheme_from(scheme: Entry | Scheme, **settings: Unpack[SchemeSettings]) -> Scheme:
    for name in settings.keys() - SchemeSettings.__annotations__.keys():
        raise unknown("argument", name, SchemeSettings.__annotations__)
    changes: dict[str, Any] = {key: value for key, value in settings.items() if value is not None}
    if isinstance(scheme, Scheme) and not changes:
        return scheme

    objects: dict[str, Any] = {}
    if isinstance(changes.get("palette"), list | tuple):
        changes["palette"] = [_as_text(entry, objects) for entry in changes["palette"]]
    if isinstance(scheme, Scheme):
        made = _SchemeOfObjects.parse(scheme.model_dump() | changes | {"objects": objects})
    else:
        made = _SchemeOfObjects.named(_as_text(scheme, objects), **changes, objects=objects)
    if made.gated:
        raise InputError(
            f"{made.name} changes the layers of a network, so it works only in a sweep"
        )
    _check_arguments_are_taken(made)
    return made


def _as_text(entry: object, objects: dict[str, Any]) -> str:
    """An object goes to `objects`, under a name in the form of an import path."""
    if isinstance(entry, str):
        return entry
    if not callable(entry):
        raise InputError(f"{entry!r} is neither text, a function nor a module, so it is no scheme")
    name = re.sub(r"\W", "", getattr(entry, "__name__", type(entry).__name__))
    text = f"given.{name}"
    while objects.setdefault(text, entry) is not entry:
        text += "_"
    return text


def _check_arguments_are_taken(scheme: Scheme) -> None:
    free = {name for each in scheme.activations for name in each.free_names}
    others = [each for each in scheme.activations if scheme.args and not each.is_formula]
    taken = free.union(*(keywords_of(found(each)) for each in others))
    for name in scheme.args.keys() - taken:
        raise unknown(f"argument of {scheme.name}", name, taken)
    for name in set(scheme.learn) - free:
        raise unknown("name of a formula to learn", name, free)
