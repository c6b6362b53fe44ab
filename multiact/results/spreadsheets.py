"""runs.csv, summary.csv, table.csv and overall.csv."""

import csv
import io
import math
from collections.abc import Sequence
from typing import Any

from multiact.results.cells import NAMED_PARTS
from multiact.results.overall import Overall
from multiact.results.summary import Summary
from multiact.results.table import Table, has_plane, troubles
from multiact.runs.record import Record
from multiact.runs.searches import Found, Tried
from multiact.statistics.evidence import Estimate, rate_of_unseen_failures
from multiact.statistics.verdicts import BETTER, WORSE, Finding
from multiact.tasks.metrics import SPLITS, Metric


def runs_csv(summary: Summary) -> str:
    others = summary.layout.keys[len(NAMED_PARTS) :]
    offered = [row.cell.metrics or (row.metric,) for row in summary.rows]
    defaults = list(dict.fromkeys(metrics[0] for metrics in offered))
    rest = list(dict.fromkeys(each for metrics in offered for each in metrics[1:]))
    records = [
        {
            "run_id": run.id,
            "status": run.result.status,
            **{key: row.cell.settings[key] for key in NAMED_PARTS},
            "seed": run.seed,
            **{key: row.cell.settings.get(key) for key in others},
            **{key: _rounded(value) for key, value in _measures(run, defaults, rest).items()},
        }
        for row in summary.rows
        for run in row.cell.runs
    ]
    return _csv(records)


def _measures(run: Record, defaults: list[Metric], rest: list[Metric]) -> dict[str, object]:
    def scores(metrics: list[Metric]) -> dict[str, float | None]:
        return {each.column(split): run.score(split, each) for each in metrics for split in SPLITS}

    result = run.result
    return {
        "parameters": result.parameters,
        "epochs": result.epochs,
        **scores(defaults),
        "seconds": result.seconds,
        "device": result.device,
        "engine": result.engine,
        **scores(rest),
    }


def summary_csv(table: Table) -> str:
    summary, records = table.summary, []
    any_flags = any(map(has_plane, summary.rows))
    for row in summary.rows:
        cell, score, count = row.cell, row.score, len(row.scores)
        figures = {
            "n": count,
            "diverged": len(cell.with_status("diverged")),
            "failed": len(cell.with_status("failed")),
            "mean": score.mean,
            "std": row.std,
            "ci_low": score.low,
            "ci_high": score.high,
            **_difference(row.delta, row.finding),
            "vote": row.vote,
            "published": row.published,
            "verdict": row.verdict,
            "same_as": row.same_as and table.label_of(row.same_as),
            "missing": cell.missing,
            "validation_mean": row.validation,
        }
        if any_flags:
            figures["share_under_80"] = row.share_under_80
        if summary.question.tune:
            figures |= {"selected": row.selected, "at_edge": bool(row.at_edge)}
        figures |= {"metric": row.metric.name, **_further_tests(row.finding, table)}
        figures["unseen_failure_rate"] = rate_of_unseen_failures(count) if count else None
        names = {key: cell.settings.get(key) for key in summary.layout.keys}
        # A setting of someone else's runs may have the name of one of our columns.
        names = {f"setting.{k}" if k in figures else k: value for k, value in names.items()}
        records.append(names | {key: _rounded(value) for key, value in figures.items()})
    return _csv(records)


def overall_csv(overall: Overall, table: Table) -> str:
    records = []
    for each in overall.rows:
        verdicts = [row.verdict for row in each.rows]
        figures = {
            "metric": overall.metric.name,
            "columns": len(each.rows),
            "n": each.finding.comparison.evidence.count,
            **_difference(each.finding.delta, each.finding),
            "verdict": each.finding.verdict,
            "columns_better": verdicts.count(BETTER),
            "columns_worse": verdicts.count(WORSE),
            **_further_tests(each.finding, table),
        }
        names = {key: each.rows[0].cell.settings.get(key) for key in table.row_keys}
        records.append(names | {key: _rounded(value) for key, value in figures.items()})
    return _csv(records)


def candidates_csv(found: Found) -> str:
    records = [
        {key: _rounded(value) for key, value in each._asdict().items()} for each in found.tried
    ]
    return _csv(records) if records else ",".join(Tried._fields) + "\n"


def _difference(delta: Estimate, finding: Finding | None) -> dict[str, object]:
    return {
        "delta": delta.mean,
        "delta_ci_low": delta.low,
        "delta_ci_high": delta.high,
        "p_adjusted": finding and finding.p_different,
    }


def _further_tests(finding: Finding | None, table: Table) -> dict[str, object]:
    figures: dict[str, object] = {
        "split_ci_low": finding and finding.delta_on_any_split.low,
        "split_ci_high": finding and finding.delta_on_any_split.high,
        "p_split": finding and finding.p_on_any_split,
    }
    if table.summary.question.margin:
        figures["p_equivalent"] = finding and finding.p_equivalent
    return figures | {"more_seeds": finding and finding.more_seeds}


def table_csv(table: Table) -> str:
    records = []
    any_trouble = any(troubles(row.cell) for row in table.rows)
    for label, example in table.labels.items():
        record = {key: example.cell.settings.get(key) for key in table.row_keys}
        notes = []
        for column in table.columns:
            row = column.rows.get(label)
            record[column.csv_title] = row and _rounded(row.score.mean)
            notes += (
                [f"{column.csv_title}: {trouble}" for trouble in troubles(row.cell)] if row else []
            )
        records.append(record | ({"notes": "; ".join(notes)} if any_trouble else {}))
    return _csv(records)


def _rounded(value: object) -> Any:
    if not isinstance(value, float):
        return value
    return None if math.isnan(value) else float(f"{value:.7g}")


def _as_text(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r"))
    return f"'{value}" if is_formula else value


def _csv(records: Sequence[dict[str, Any]]) -> str:
    text = io.StringIO()
    rows = [list(records[0]), *(record.values() for record in records)]
    csv.writer(text, lineterminator="\n").writerows(map(_as_text, row) for row in rows)
    return text.getvalue()
