"""Writing a folder of tables and the report."""

from collections.abc import Callable, Sequence
from importlib import metadata
from pathlib import Path

from multiact.disk.writing import write_whole, writing
from multiact.results import spreadsheets, typesetting
from multiact.results.cells import Order, cells_of
from multiact.results.summary import summarise
from multiact.results.table import Table
from multiact.runs.record import Record
from multiact.runs.sweeps import REPORT, Manifest, derived_files
from multiact.spec.base import digest


def publish(
    manifest: Manifest,
    records: Sequence[Record],
    folder: Path,
    show: Callable[[str], None] = print,
    with_report: bool = True,
) -> None:
    """Wherever it is interrupted, the files that it leaves agree with each other."""
    cells = cells_of(manifest.listings, records)
    if not any(cell.runs for cell in cells):
        return
    summary = summarise(cells, manifest.baseline, manifest.tune, Order(manifest.order))
    table = Table(summary)
    texts = {
        "runs.csv": spreadsheets.runs_csv(summary),
        "summary.csv": spreadsheets.summary_csv(table),
        "table.csv": spreadsheets.table_csv(table),
        "table.md": typesetting.for_markdown(table),
        "table.tex": typesetting.for_latex(table),
    }
    # Drawing takes seconds, so a report of these very results is left as it is.
    stamp, report = digest([metadata.version("multiact"), texts]), folder / REPORT
    is_drawn = report.exists() and stamp.encode() in report.read_bytes()
    with writing(folder):
        for outdated in () if is_drawn else derived_files(folder):
            outdated.unlink(missing_ok=True)
    for name, text in texts.items():
        write_whole(folder / name, text.encode())
    show(f"\n{typesetting.for_terminal(table)}\n")
    if with_report and not is_drawn:
        from multiact.results.report import write_report

        write_report(table, manifest.command, stamp, report)
    show(f"Results are in {folder}")
