"""runs.csv, summary.csv and table.csv."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from multiact.results.cells import NAMED_PARTS
from multiact.results.summary import Summary
from multiact.results.table import Table, is_flag, troubles

_MEASURES = ("train_accuracy", "validation_accuracy", "test_accuracy", "seconds", "device")


def runs_csv(summary: Summary) -> str:
    others = summary.keys[len(NAMED_PARTS) :]
    records = [
        {
            "run_id": run.id,
            "status": run.result["status"],
            **{key: row.cell.settings[key] for key in NAMED_PARTS},
            "seed": run.config["seed"],
            **{key: row.cell.settings.get(key) for key in others},
            **{key: _rounded(run.result.get(key)) for key in ("parameters", "epochs", *_MEASURES)},
        }
        for row in summary.rows
        for run in row.cell.runs
    ]
    return _csv(records)


def summary_csv(table: Table) -> str:
    summary, records = table.summary, []
    any_flags = any(map(is_flag, summary.rows))
    for row in summary.rows:
        cell, accuracy, delta = row.cell, row.accuracy, row.delta
        figures = {
            "n": len(cell.finished),
            "diverged": cell.count("diverged"),
            "failed": cell.count("failed"),
            "mean": accuracy.mean,
            "std": accuracy.std,
            "ci_low": accuracy.low,
            "ci_high": accuracy.high,
            "delta": delta.mean,
            "delta_ci_low": delta.low,
            "delta_ci_high": delta.high,
            "p_adjusted": row.p_adjusted,
            "vote": row.vote,
            "published": row.published,
            "verdict": row.verdict,
            "same_as": row.same_as and table.label_of(row.same_as),
            "missing": cell.missing,
            "validation_mean": row.validation,
        }
        if any_flags:
            figures["share_under_80"] = row.share_under_80
        if summary.tuned:
            figures |= {"selected": row.selected, "at_edge": row.at_edge}
        names = {key: cell.settings.get(key) for key in summary.keys}
        records.append(names | {key: _rounded(value) for key, value in figures.items()})
    return _csv(records)


def table_csv(table: Table) -> str:
    records = []
    any_trouble = any(troubles(row.cell) for row in table.rows)
    for label, example in table.labels.items():
        record = {key: example.cell.settings.get(key) for key in table.scheme_keys}
        notes = []
        for column in table.columns:
            row = column.rows.get(label)
            record[column.title] = row and _rounded(row.accuracy.mean)
            notes += [f"{column.title}: {trouble}" for trouble in troubles(row.cell)] if row else []
        records.append(record | ({"notes": "; ".join(notes)} if any_trouble else {}))
    return _csv(records)


def _rounded(value: object) -> Any:
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value


def _csv(records: Sequence[dict[str, Any]]) -> str:
    rows = [[_as_text(value) for value in record.values()] for record in records]
    frame = pd.DataFrame(rows, columns=list(map(_as_text, records[0])), dtype=object)
    return frame.to_csv(index=False, lineterminator="\n")
