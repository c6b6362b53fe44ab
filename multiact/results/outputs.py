"""Writing a folder of tables and the report."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from importlib import metadata
from pathlib import Path

from multiact.disk.writing import write_whole, writing
from multiact.results import discoveries, spreadsheets, typesetting
from multiact.results.answer import answer_of
from multiact.results.cells import Cell, cells_of
from multiact.results.overall import overall_of
from multiact.results.summary import summarise
from multiact.results.table import Table
from multiact.results.wording import Show
from multiact.runs.record import Record
from multiact.runs.searches import Found
from multiact.runs.sweeps import (
    ANSWER,
    CANDIDATES,
    FINALISTS,
    OVERALL,
    REPORT,
    Manifest,
    Question,
    derived_files,
)
from multiact.spec.base import digest


class Publication:
    """All that is said of some cells."""

    def __init__(
        self,
        cells: Sequence[Cell],
        question: Question,
        notes: Sequence[str] = (),
        found: Found | None = None,
    ) -> None:
        self.table = Table(summarise(cells, question), notes)
        self.overall = overall_of(self.table)
        self.answer = answer_of(self.table, self.overall)
        self.found = found
        if found:
            sentences = f"{discoveries.verdict_on(found, self.table)} {self.answer.sentences}"
            self.answer = replace(self.answer, sentences=sentences)

    @cached_property
    def texts(self) -> dict[str, str]:
        """By the name of its file."""
        table = self.table
        texts = {
            "runs.csv": spreadsheets.runs_csv(table.summary),
            "summary.csv": spreadsheets.summary_csv(table),
            "table.csv": spreadsheets.table_csv(table),
            "table.md": typesetting.for_markdown(table),
            "table.tex": typesetting.for_latex(table),
            ANSWER: f"{self.answer}\n",
        }
        if self.overall:
            texts[OVERALL] = spreadsheets.overall_csv(self.overall, table)
        if self.found:
            texts[CANDIDATES] = spreadsheets.candidates_csv(self.found)
            texts[FINALISTS] = discoveries.as_python(self.found)
        return texts

    def write(self, folder: Path, command: str, show: Show, with_report: bool = True) -> None:
        """Wherever it is interrupted, the files that it leaves agree with each other."""
        # Drawing takes seconds, so a report of these very results is left as it is.
        stamp, report = digest([metadata.version("multiact"), self.texts]), folder / REPORT
        is_drawn = report.exists() and stamp.encode() in report.read_bytes()
        with writing(folder):
            for outdated in () if is_drawn else derived_files(folder):
                outdated.unlink(missing_ok=True)
        for name, text in self.texts.items():
            write_whole(folder / name, text.encode())
        show(f"\n{typesetting.for_terminal(self.table, self.answer)}\n")
        if with_report and not is_drawn:
            from multiact.results.report import write_report

            write_report(self.table, self.overall, self.answer, self.found, command, stamp, report)
        show(f"Results are in {folder}")


def publish(
    manifest: Manifest,
    records: Sequence[Record],
    folder: Path,
    show: Show = print,
    with_report: bool = True,
) -> None:
    cells = cells_of(manifest.listings, records)
    if any(cell.runs for cell in cells):
        Publication(cells, manifest, found=manifest.found).write(
            folder, manifest.command, show, with_report
        )
