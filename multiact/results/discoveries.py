"""What is said of a search: whether a finalist is confirmed, its code, and all the candidates."""

from collections.abc import Sequence
from dataclasses import replace

from multiact.results.cells import Cell
from multiact.results.summary import summarise
from multiact.results.table import Table
from multiact.results.wording import joined
from multiact.runs.searches import Found
from multiact.runs.sweeps import Question
from multiact.statistics.verdicts import BETTER, WORSE


def verdict_on(found: Found, table: Table) -> str:
    """A finalist is confirmed if it beats the baseline in the table, and then every rival."""
    rows = {row.cell.settings["scheme"]: row for row in table.rows}
    finalists = [each.formula for each in found.finalists if each.formula in rows]
    rivals = [row.cell for name, row in rows.items() if name not in finalists]
    question, start = table.summary.question, f"A search of {len(found.tried):,} candidates found"
    unbeaten = {name: _unbeaten(rows[name].cell, rivals, question) for name in finalists}
    confirmed = [name for name in finalists if rows[name].verdict == BETTER and not unbeaten[name]]
    if confirmed:
        return (
            f"{start} {joined(confirmed)}, which {'is' if len(confirmed) == 1 else 'are'} better "
            f"than all {len(rivals)} rivals, each at its own rate and on fresh seeds."
        )
    nearest = min(finalists, key=lambda name: len(unbeaten[name]), default=None)
    if nearest and 0 < len(unbeaten[nearest]) <= len(rivals) / 2:
        return (
            f"{start} nothing better than {joined(unbeaten[nearest])}, though {nearest} beats "
            f"the other {len(rivals) - len(unbeaten[nearest])} rivals."
        )
    return f"{start} nothing better than its rivals."


def as_python(found: Found) -> str:
    parts = [f"# In multiact: {each.overrides}\n{each.code}" for each in found.finalists]
    return "\n\n".join(
        [
            '"""A search\'s finalists. answer.txt says if any is confirmed."""\n\nimport torch\n',
            *parts,
        ]
    )


def _unbeaten(finalist: Cell, rivals: Sequence[Cell], question: Question) -> list[str]:
    """At the rates that tuning has chosen."""
    name = finalist.settings["scheme"]
    summary = summarise([finalist, *rivals], replace(question, baseline=None, focus=name))
    others = (row for row in summary.rows if row.cell is not finalist)
    return [row.cell.settings["scheme"] for row in others if row.verdict != WORSE]
