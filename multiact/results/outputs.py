"""Writing a folder of tables and the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from multiact.files import write_whole
from multiact.results import spreadsheets, typesetting
from multiact.results.cells import cells_of
from multiact.results.summary import summarise
from multiact.results.table import Table
from multiact.runs.store import StoredRun
from multiact.spec.base import digest
from multiact.spec.run import Run


@dataclass(frozen=True)
class Request:
    stored: Sequence[StoredRun]
    missing: Sequence[Run] = ()
    baseline: str | None = None
    tune: Sequence[str] = ()
    command: str = ""
    report: bool = True


def publish(request: Request, folder: Path) -> None:
    summary = summarise(cells_of(request.stored, request.missing), request.baseline, request.tune)
    table = Table(summary)
    texts = {
        "runs.csv": spreadsheets.runs_csv(summary),
        "summary.csv": spreadsheets.summary_csv(table),
        "table.csv": spreadsheets.table_csv(table),
        "table.md": typesetting.for_markdown(table),
        "table.tex": typesetting.for_latex(table),
    }
    for name, text in texts.items():
        write_whole(folder / name, text.encode())
    print(f"\n{typesetting.for_terminal(table)}\n", flush=True)

    # Drawing takes seconds, so a report of these very results is left as it is.
    stamp, report = digest([metadata.version("multiact"), texts]), folder / "report.html"
    if not (report.exists() and stamp.encode() in report.read_bytes()):
        if request.report:
            from multiact.results.report import write_report

            write_report(table, request.command, stamp, report)
        else:
            report.unlink(missing_ok=True)  # it would contradict the tables
    print(f"Results are in {folder}")
