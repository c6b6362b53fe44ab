"""What a report says of how its runs were made and tested."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from multiact.results.rows import Row
from multiact.results.table import Table
from multiact.results.wording import joined, span
from multiact.spec.grouping import grouped

_MOST_LISTED = 10
_PLAIN_RECIPE = {
    "momentum": 0,
    "weight_decay": 0,
    "beta2": 0.999,
    "schedule": "constant",
    "warmup": 0,
    "clip": None,
    "label_smoothing": 0,
    "flip": False,
    "crop": 0,
    "protocol": "fixed",
}


def setup_of(table: Table) -> dict[str, list[str]]:
    """Lines, by topic."""
    rows = [row for row in table.summary.rows if row.scores]
    ours = [row for row in rows if not row.cell.is_foreign]
    runs = [run for row in ours for run in row.cell.finished]
    versions = sorted({f"{k} {v}" for run in runs for k, v in run.result.versions.items()})
    topics = {
        "Data": map(_data, grouped(ours, lambda row: row.cell.data)),
        "Model": map(_model, _by(ours, "architecture")),
        "Recipe": map(_recipe, _by(ours, "training")),
        "Seeds": [_seeds(table)] if rows else [],
        "Test": _test(table),
        "Devices": [joined(sorted({str(run.result.device) for run in runs}))],
        "Versions": [", ".join(versions)],
    }
    listed = {topic: list(filter(None, lines)) for topic, lines in topics.items()}
    return {
        topic: lines[:_MOST_LISTED] + ["…"] * (len(lines) > _MOST_LISTED)
        for topic, lines in listed.items()
        if lines
    }


def _by(rows: Sequence[Row], key: str) -> list[list[Row]]:
    return grouped(rows, lambda row: row.cell.settings[key])


def _values(rows: Iterable[Row], key: str) -> str:
    values: list[Any] = list(dict.fromkeys(row.cell.settings.get(key) for row in rows))
    if all(isinstance(each, int | float) for each in values):
        values.sort()
    return " / ".join(f"{each:g}" if isinstance(each, float) else str(each) for each in values)


def _data(rows: Sequence[Row]) -> str:
    settings, run = rows[0].cell.settings, rows[0].cell.finished[0]
    outputs = {"regression": "targets", "text": "characters"}.get(run.result.task, "classes")
    facts = [
        f"{run.result.classes:,} {outputs}".replace(
            "1 targets", "1 target", run.result.classes == 1
        )
    ]
    if settings.get("dataset.label"):
        facts.append(f"predicting {settings['dataset.label']}")
    sizes = run.result.samples or {"test": len(run.test_answers().targets)}
    facts.append(joined([f"{count:,} {split}" for split, count in sizes.items()]) + " samples")
    return f"{rows[0].cell.data_name}: {', '.join(facts)}"


def _model(rows: Sequence[Row]) -> str:
    results = [row.cell.finished[0].result for row in rows]
    facts = [
        f"{knob} {_values(rows, f'architecture.{knob}')}"
        for knob in ("width", "depth")
        if rows[0].cell.settings.get(f"architecture.{knob}") is not None
    ]
    facts.append(f"{span([result.parameters or 0 for result in results])} parameters")
    facts.append(f"sites: {span([len(result.sites) for result in results])}")
    facts.append(f"initial weights: {_values(rows, 'architecture.init')}")
    return f"{rows[0].cell.settings['architecture']}: {', '.join(facts)}"


def _recipe(rows: Sequence[Row]) -> str:
    def values(key: str) -> str:
        return _values(rows, f"training.{key}")

    length = "steps" if rows[0].cell.settings["training.steps"] else "epochs"
    if values("protocol") == "ladder":
        length_text = f"{span([row.cell.finished[0].result.epochs or 0 for row in rows])} epochs"
    else:
        length_text = f"{values(length)} {length}"
    facts = [
        f"{values('optimizer')} at {values('lr')}",
        f"batches of {values('batch_size')}",
        length_text,
    ]
    for key, plain in _PLAIN_RECIPE.items():
        if any(row.cell.settings[f"training.{key}"] != plain for row in rows):
            facts.append(f"{key.replace('_', ' ')} {values(key)}")
    facts.append(_values(rows, "precision"))
    return f"{rows[0].cell.settings['training']}: {', '.join(facts)}"


def _seeds(table: Table) -> str:
    rows = [row for row in table.rows if row.scores] or table.summary.rows
    text = f"{span([len(row.scores) for row in rows])} for each row"
    if (first := min((seed for row in rows for seed in row.scores), default=-1)) >= 0:
        text += f", from seed {first}"
    if table.summary.question.is_sequential:
        text += ", added in rounds until each comparison was settled or at its limit"
    return text


def _test(table: Table) -> Iterator[str]:
    question, findings = table.summary.question, {id(r.finding): r.finding for r in table.rows}
    evidence = [finding.comparison.evidence for finding in findings.values() if finding]
    if not evidence:
        return
    kind = "An anytime-valid t-test" if question.is_sequential else "A t-test"
    count = f"{len(evidence):,} comparison{'s' * (len(evidence) > 1)}"
    yield f"{kind} on the differences by seed, at 5% with Holm's adjustment for {count}"
    if any(each.irregular is not None for each in evidence):
        yield "Also a sign-flip test, where scores may be far from normal"
    if any(each.luck for each in evidence):
        yield "Also a t-test that adds the variance between test samples to that between seeds"
    if question.margin:
        yield f"Equivalence by two one-sided tests, with a margin of {question.margin:g}"
