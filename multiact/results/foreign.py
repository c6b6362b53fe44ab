"""Runs that were trained elsewhere: a frame with a row for each, as cells."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from multiact.data.tables.cells import as_text, spelt_nearly_alike, values_of
from multiact.data.tables.columns import column_names
from multiact.data.tables.files import read_sheet
from multiact.errors import InputError, naming
from multiact.results.cells import Cell
from multiact.results.layout import Layout
from multiact.results.outputs import Publication
from multiact.results.wording import joined
from multiact.runs.record import Record, Result
from multiact.runs.sweeps import Question
from multiact.spec.run import Dataset
from multiact.tasks.metrics import SPLITS, Metric, metric_named

_SCORE = re.compile(r"(train|validation|val|valid|test)[_ /](.+)", re.IGNORECASE)
_OURS = ("scheme", "seed", "status", "dataset", "architecture")
_SUMMARY = (
    r"(?i)((grand )?totals?|sum|average|avg|mean|median|min|max|se|sem|sd"
    r"|(st|std|standard)\W*(dev|deviation|err|error)?)\W*"
)
_MEASURES = ("run_id", "parameters", "epochs", "seconds", "device", "engine")  # of runs.csv


def read_frame(path: Path, question: Question) -> pd.DataFrame:
    """Any table that `dataset=table` reads, with numbers as floats."""
    heading = question.compare or "scheme"
    with naming(path):
        as_data = Dataset.parse(
            {"name": "", "source": "table", "path": str(path), "label": heading}
        )
        sheet = read_sheet(path, as_data)
        frame = sheet.frame
        for name in frame.columns:
            if _SCORE.fullmatch(name):
                # Nobody writes a score with a thousands separator and no decimals.
                has_commas = frame[name].astype("str").str.contains(",").any()
                frame[name] = _scores(frame[name], sheet.decimal or ("," if has_commas else "."))
    return frame


def publication_of(
    frame: pd.DataFrame, question: Question, lower_is_better: bool | None
) -> Publication:
    notes: list[str] = []
    compared = question.compare or "scheme"
    runs = _without_summaries(_tidied(frame, compared), compared, notes)
    _check_names(runs)
    cells = _cells(runs, question, lower_is_better, notes)
    Layout(cells, question).check(cells)
    return Publication(cells, question, notes)


def _cells(
    frame: pd.DataFrame, question: Question, lower_is_better: bool | None, notes: list[str]
) -> list[Cell]:
    scores = {name: _scores(frame[name], ".") for name in frame.columns if _is_score(name)}
    metrics = _metrics(list(scores), question.metric, lower_is_better)
    metrics = (_on_its_scale(metrics[0], scores[metrics[0].column("test")]), *metrics[1:])
    main = scores[metrics[0].column("test")]
    settings = _settings(frame, question, notes)
    seeds = _seeds(frame, notes)
    statuses = _statuses(frame, main, notes)

    cells: dict[tuple[Any, ...], Cell] = {}
    seen: dict[tuple[Any, ...], int] = {}
    numbers = {name: column.tolist() for name, column in scores.items()}
    for place, values in enumerate(settings.to_dict("records")):
        key, seed = tuple(values.values()), seeds[place]
        if (earlier := seen.setdefault((key, seed), place)) != place:
            _check_repeat(main[earlier], main[place], values, frame["seed"][place])
            continue
        if key not in cells:
            cells[key] = Cell(str(len(cells)), dict(values), foreign_metrics=metrics)  # type: ignore[arg-type]
        own = {name: each[place] for name, each in numbers.items() if not math.isnan(each[place])}
        if statuses[place] == "diverged":
            own.setdefault(metrics[0].column("test"), math.inf)
        result = Result(statuses[place], scores=own)
        cells[key].runs.append(Record(f"row {place + 1}", cells[key].id, seed, {}, result, Path()))
    if repeats := len(frame) - len(seen):
        notes.append(f"{repeats:,} rows repeat an earlier one, and count once.")
    for cell in cells.values():
        cell.runs.sort(key=lambda run: run.seed)
    return list(cells.values())


def _tidied(given: pd.DataFrame, compared: str) -> pd.DataFrame:
    if not isinstance(given, pd.DataFrame):
        raise InputError(f"the runs should be a pandas DataFrame, not {type(given).__name__}")
    frame = given.reset_index(drop=not any(given.index.names))
    frame.columns = pd.Index(column_names(list(map(_our_name, frame.columns))))
    if compared not in frame:
        raise InputError(f"the runs have no column {compared!r}, only: {', '.join(frame.columns)}")
    is_unnamed = as_text(frame[compared], [""]).isna()
    if is_unnamed.any():
        strays = frame[is_unnamed].apply(as_text).count(axis=1) > 1
        if strays.any() and compared == "scheme":
            raise InputError(f"row {strays.index[strays][0] + 1} of the runs has no scheme")
        frame = frame.drop(index=strays.index[~strays]).reset_index(drop=True)
    if frame.empty:
        raise InputError("there are no runs")
    return frame


def _without_summaries(frame: pd.DataFrame, compared: str, notes: list[str]) -> pd.DataFrame:
    """A spreadsheet's means and deviations stand among its runs, but have no seed."""
    if "seed" not in frame:
        return frame
    seeds, names = (as_text(frame[key]).astype("str") for key in ("seed", compared))
    is_a_summary = seeds.fillna(names).str.fullmatch(_SUMMARY)
    if seeds[~is_a_summary].isna().all() or not is_a_summary.any():
        return frame
    notes.append(f"{is_a_summary.sum():,} rows are summaries, such as means, and are left out.")
    return frame[~is_a_summary].reset_index(drop=True)


def _check_names(frame: pd.DataFrame) -> None:
    for key in frame.columns.intersection(["scheme", "dataset", "architecture"]):
        if pair := spelt_nearly_alike(pd.Series(as_text(frame[key], [""]).cat.categories)):
            raise InputError(
                f"{pair[0]!r} and {pair[1]!r} look like one {key}: spell them alike, or rename one"
            )


def _our_name(name: object) -> str:
    plain = str(name).strip().lower()
    if score := _SCORE.fullmatch(plain):
        split = "validation" if score[1].startswith("val") else score[1]
        return f"{split}_{score[2].replace(' ', '_')}"
    return plain if plain in _OURS else str(name)


def _is_score(name: str) -> bool:
    is_a_setting = name.endswith(("_size", "_share", "_split", "_set", "_path"))
    return name.partition("_")[0] in SPLITS and "_" in name and not is_a_setting


def _scores(column: pd.Series, decimal: str) -> pd.Series:
    if not _is_score(_our_name(column.name)):
        return column
    is_infinite = column.astype("str").str.fullmatch(r"(?i)\s*[-+]?inf(inity)?\s*")
    return values_of(column.mask(is_infinite), decimal, may_be_text=False).mask(is_infinite, np.inf)


def _metrics(columns: list[str], asked: str | None, lower: bool | None) -> tuple[Metric, ...]:
    """The one to judge by comes first."""
    names = [name.removeprefix("test_") for name in columns if name.startswith("test_")]
    if not names:
        raise InputError("the runs have no column named test_<metric>, such as test_accuracy")
    if asked and asked not in names:
        raise InputError(
            f"the runs have no column test_{asked}, only: test_{', test_'.join(names)}"
        )
    defaults = [name for name in ("accuracy", "rmse") if name in names]
    main = asked or (defaults or names)[0]
    others = (metric_named(name, False) for name in names if name != main)
    return metric_named(main, lower), *others


def _on_its_scale(metric: Metric, scores: pd.Series) -> Metric:
    """Ours are percentages, where other people's may be fractions. A loss may be negative."""
    finite = scores[np.isfinite(scores)]
    if metric.unit == "%" and finite.max() <= 1:
        return replace(metric, unit="", highest=1)
    return replace(metric, lowest=-math.inf) if finite.min() < metric.lowest else metric


def _settings(frame: pd.DataFrame, question: Question, notes: list[str]) -> pd.DataFrame:
    """The columns that tell cells apart. One that changes from run to run is a measurement."""
    values = {
        name: _plain_values(frame[name], is_a_name=name in _OURS)
        for name in frame.columns
        if name not in ("seed", "status") and not _is_score(name)
    }
    table = pd.DataFrame(
        {"dataset": "these runs", "architecture": None, "scheme": ""} | values,
        frame.index,
        dtype=object,
    )
    asked = [key for key in (question.compare, *question.tune) if key in values]
    chosen = list(dict.fromkeys(["dataset", "architecture", "scheme", *asked]))
    has_one_seed, measured = "seed" in frame and frame["seed"].nunique() == 1, []

    def cell_count(keys: list[str]) -> int:
        return len(table[keys].drop_duplicates())

    others = [name for name in values if name not in (*chosen, *_MEASURES)]
    for name in sorted(others, key=lambda name: cell_count([name])):
        count = cell_count([*chosen, name])
        if count == cell_count(chosen):
            continue
        if count <= len(frame) / 2 or has_one_seed:
            chosen.append(name)
        else:
            measured.append(name)
    if measured:
        notes.append(f"Taken for measurements, and not for settings: {joined(measured)}.")
    return table[chosen]


def _plain_values(column: pd.Series, is_a_name: bool) -> list[Any]:
    is_numeric = pd.api.types.is_numeric_dtype(column) and not is_a_name
    # Our own files guard text that a spreadsheet would run.
    values = (
        column
        if is_numeric
        else as_text(column, [""]).astype("str").str.replace(r"^'(?=[-=+@])", "", regex=True)
    )
    return [None if pd.isna(value) else value for value in values.tolist()]


def _seeds(frame: pd.DataFrame, notes: list[str]) -> list[int]:
    """A run without a seed gets one that no other has."""
    text = (
        as_text(frame["seed"]).astype("str")
        if "seed" in frame
        else pd.Series(None, frame.index, "str")
    )
    if text.hasnans:
        notes.append(f"{text.isna().sum():,} runs have no seed, and so are paired with no other.")
    if text.dropna().str.fullmatch(r"\d+").all():
        numbers = {name: int(name) for name in text.dropna()}
    else:
        numbers = {name: number for number, name in enumerate(text.dropna().unique())}
    return [numbers.get(name, -1 - place) for place, name in enumerate(text)]


def _statuses(frame: pd.DataFrame, scores: pd.Series, notes: list[str]) -> list[Any]:
    given = (
        as_text(frame["status"]).astype("str").str.lower()
        if "status" in frame
        else pd.Series("", frame.index)
    )
    has_diverged = (given == "diverged") | np.isinf(scores)
    has_failed = ~has_diverged & (scores.isna() | (given == "failed"))
    if unexplained := int((has_failed & (given != "failed")).sum()):
        notes.append(
            f"{unexplained:,} runs have no score, and are left out as failed. If they diverged, "
            "that flatters their rows: say `diverged` in a column named status."
        )
    return list(np.select([has_diverged, has_failed], ["diverged", "failed"], "done").tolist())


def _check_repeat(first: float, second: float, settings: dict[Any, Any], seed: object) -> None:
    if first != second and not (math.isnan(first) and math.isnan(second)):
        raise InputError(
            f"{' '.join(_described(settings))} has seed {seed} twice, with the scores {first:g} "
            f"and {second:g}: keep one, or add a column for the setting in which they differ"
        )


def _described(settings: dict[Any, Any]) -> Iterator[str]:
    return (
        f"{key}={value}" for key, value in settings.items() if value not in (None, "these runs")
    )
