"""The layer lists in which architectures are written."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer

from multiact.errors import InputError, unknown
from multiact.spec.base import Count, Fraction, Spec, Whole

MOST_LAYERS = 10_000


class Dense(Spec):
    kind: Literal["dense"]
    units: Annotated[Count | Literal["classes"], Field(union_mode="left_to_right")]


class Convolution(Spec):
    kind: Literal["conv"]
    channels: Count
    kernel: Count
    stride: Count = 1
    padding: Annotated[Whole | Literal["same"], Field(union_mode="left_to_right")] = 0
    bias: bool = True

    @model_serializer(mode="wrap")
    def _as_in_store_format_1(self, dump: SerializerFunctionWrapHandler) -> Any:
        """Which had no `bias`, and whose runs keep their ids."""
        return {key: value for key, value in dump(self).items() if (key, value) != ("bias", True)}


class Pooling(Spec):
    kind: Literal["max_pool", "avg_pool"]
    size: Count


class Dropout(Spec):
    kind: Literal["dropout"]
    rate: Fraction


class Site(Spec):
    kind: Literal["site"]
    label: str | None = None


class Plain(Spec):
    kind: Literal["flatten", "batch_norm", "layer_norm", "global_avg_pool"]


class Residual(Spec):
    kind: Literal["residual"]
    layers: Annotated[tuple["Layer", ...], Field(min_length=1)]


class Repeat(Spec):
    times: Annotated[Whole, Field(le=MOST_LAYERS)]
    layers: list[Any]


Layer = Annotated[
    Dense | Convolution | Pooling | Dropout | Site | Plain | Residual, Field(discriminator="kind")
]

# The setting that a bare value stands for: `dense: 84` is `dense: {units: 84}`.
_SHORTHAND = {
    "dense": "units",
    "conv": "channels",
    "max_pool": "size",
    "avg_pool": "size",
    "dropout": "rate",
    "site": "label",
    "repeat": "times",
    "flatten": "size",
    "batch_norm": "size",
    "layer_norm": "size",
    "global_avg_pool": "size",
    "residual": "layers",
}


def spelt_out(
    layers: object, knobs: Mapping[str, object], used: set[str]
) -> Iterator[Mapping[str, Any]]:
    """Expand shorthands and repeats, put in the values of `knobs`, and note which were `used`."""
    if not isinstance(layers, list | tuple):
        raise InputError(f"layers should be a list, not {layers!r}")
    for layer in layers:
        if isinstance(layer, Mapping) and "kind" in layer:
            used.update(knobs)  # a stored list has its knobs put in already
            yield layer
            continue
        kind, settings = _kind_and_settings(layer)
        for key, value in settings.items():
            if isinstance(value, str) and value in knobs and kind != "site":
                used.add(value)
                settings[key] = knobs[value]
        if kind == "repeat":
            repeat = Repeat.parse(settings)
            body = at_most_so_many(spelt_out(repeat.layers, knobs, used))
            for _ in range(repeat.times if body else 0):
                yield from body
        elif kind == "residual":
            body = at_most_so_many(spelt_out(settings.get("layers"), knobs, used))
            yield {"kind": kind, **settings, "layers": body}
        else:
            yield {"kind": kind, **settings}


def at_most_so_many(layers: Iterator[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    listed = list(islice(layers, MOST_LAYERS + 1))
    if len(list(islice(_with_inner_layers(listed), MOST_LAYERS + 1))) > MOST_LAYERS:
        raise InputError(f"more than {MOST_LAYERS:,} layers")
    return listed


def _with_inner_layers(layers: Iterable[Mapping[str, Any]]) -> Iterator[Mapping[str, Any]]:
    for layer in layers:
        yield layer
        if layer["kind"] == "residual":
            yield from _with_inner_layers(layer["layers"])


def _kind_and_settings(layer: object) -> tuple[str, dict[str, Any]]:
    entry = {layer: None} if isinstance(layer, str) else layer
    if not isinstance(entry, Mapping) or len(entry) != 1:
        raise InputError(f"a layer is written like `site` or `dense: 84`, not {layer!r}")
    ((kind, value),) = entry.items()
    if kind not in _SHORTHAND:
        raise unknown("layer", kind, _SHORTHAND)
    if isinstance(value, Mapping):
        return kind, dict(value)
    return kind, {} if value is None else {_SHORTHAND[kind]: value}
