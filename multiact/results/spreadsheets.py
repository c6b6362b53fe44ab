"""runs.csv, summary.csv and table.csv."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from multiact.results.cells import NAMED_PARTS
from multiact.results.summary import Summary
from multiact.results.table import Table, has_plane, troubles
from multiact.runs.record import Record
from multiact.tasks.metrics import SPLITS


def runs_csv(summary: Summary) -> str:
    others = summary.keys[len(NAMED_PARTS) :]
    records = [
        {
            "run_id": run.id,
            "status": run.result.status,
            **{key: row.cell.settings[key] for key in NAMED_PARTS},
            "seed": run.seed,
            **{key: row.cell.settings.get(key) for key in others},
            **{key: _rounded(value) for key, value in _measures(run).items()},
        }
        for row in summary.rows
        for run in row.cell.runs
    ]
    return _csv(records)


def _measures(run: Record) -> dict[str, object]:
    result, task = run.result, run.task
    columns = [metric.column(split) for metric in task.metrics for split in SPLITS]
    scores = {column: result.scores.get(column) for column in columns}
    measures: dict[str, object] = {
        "parameters": result.parameters,
        "epochs": result.epochs,
        **{task.metric.column(split): run.score(split) for split in SPLITS},
        "seconds": result.seconds,
        "device": result.device,
        "engine": result.engine,
    }
    return {**measures, **scores}


def summary_csv(table: Table) -> str:
    summary, records = table.summary, []
    any_flags = any(map(has_plane, summary.rows))
    for row in summary.rows:
        cell, score, delta = row.cell, row.score, row.delta
        figures = {
            "n": len(cell.finished),
            "diverged": len(cell.with_status("diverged")),
            "failed": len(cell.with_status("failed")),
            "mean": score.mean,
            "std": score.std,
            "ci_low": score.low,
            "ci_high": score.high,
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
            record[column.title] = row and _rounded(row.score.mean)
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
