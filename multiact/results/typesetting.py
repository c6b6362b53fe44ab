"""The table for a terminal, for Markdown and for LaTeX."""

import html
import re
import textwrap
from collections.abc import Callable, Iterator

from multiact.results.answer import Answer
from multiact.results.table import Line, Table
from multiact.statistics.verdicts import BETTER

_WIDTH = 80
_MOST_TERMINAL_BLOCKS = 10
_LATEX_COLUMNS = 4
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "▲": r"$\uparrow$",
    "▼": r"$\downarrow$",
    "²": r"$^2$",
    "≈": r"$\approx$",
    "≡": r"$\equiv$",
}


def for_terminal(table: Table, answer: Answer) -> str:
    """Columns that do not fit in 80 characters go on in a further block."""
    labels = [_printable("  " * line.is_detail + line.label) for line in table.lines]
    corner = _printable(table.row_keys[0])
    margin = max(map(len, [corner, *labels]))
    height = max(len(column.short_heading) for column in table.columns)
    blocks: list[list[str]] = []
    for index, column in enumerate(table.columns):
        heading = list(map(_printable, column.short_heading))
        texts = [
            *heading,
            *[""] * (height - len(heading)),
            *(line.texts[index] for line in table.lines),
        ]
        width = max(map(len, texts)) + 2
        if not blocks or len(blocks[-1][0]) + width > _WIDTH + 2:
            blocks.append(
                [label.ljust(margin + 2) for label in (corner, *[""] * (height - 1), *labels)]
            )
        blocks[-1] = [
            left + text.ljust(width) for left, text in zip(blocks[-1], texts, strict=True)
        ]
    shown = ["\n".join(map(str.rstrip, block)) for block in blocks[:_MOST_TERMINAL_BLOCKS]]
    notes = table.notes + ["More columns are in table.md."] * (len(blocks) > len(shown))
    return "\n\n".join([_wrapped([answer.sentences]), *shown, _wrapped([*notes, *answer.limits])])


def _wrapped(paragraphs: list[str]) -> str:
    return "\n".join(textwrap.fill(_printable(each), _WIDTH) for each in paragraphs)


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def for_markdown(table: Table) -> str:
    rows = [
        [_markdown(table.row_keys[0]), *(_markdown(column.title) for column in table.columns)],
        ["---"] * (1 + len(table.columns)),
    ]
    for line in table.lines:
        label = f"&emsp;*{_markdown(line.label)}*" if line.is_detail else _markdown(line.label)
        rows.append([label, *(f"**{t}**" if wins else t for t, wins in _entries(line, _markdown))])
    grid = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([grid, *map(_markdown, table.notes)]) + "\n"


def _markdown(text: str) -> str:
    # An underscore between letters or digits is never emphasis.
    escaped = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", _printable(text))
    return html.escape(escaped, quote=False)


def for_latex(table: Table) -> str:
    return "\n".join(_latex_lines(table)) + "\n"


def _latex_lines(table: Table) -> Iterator[str]:
    yield r"% Needs \usepackage{booktabs}. Include it with \input, in a table environment or not."
    yield r"{\footnotesize"  # so that four columns fit an article's text width
    for start in range(0, len(table.columns), _LATEX_COLUMNS):
        block = slice(start, start + _LATEX_COLUMNS)
        headings = [
            r"\shortstack[l]{" + r"\\".join(_latex(part) for part in column.short_heading) + "}"
            for column in table.columns[block]
        ]
        yield rf"\noindent\begin{{tabular}}{{@{{}}l{'l' * len(headings)}@{{}}}}"
        yield r"\toprule"
        yield " & ".join([_latex(table.row_keys[0]), *headings]) + r" \\"
        yield r"\midrule"
        for line in table.lines:
            label = rf"\quad\emph{{{_latex(line.label)}}}" if line.is_detail else _latex(line.label)
            texts = [rf"\textbf{{{t}}}" if wins else t for t, wins in _entries(line, _latex, block)]
            yield " & ".join([label, *texts]) + r" \\"
        yield r"\bottomrule"
        yield r"\end{tabular}\par\medskip"
    yield rf"\noindent {_latex(' '.join(table.notes))}\par}}"


def _latex(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in _printable(text))


def _entries(
    line: Line, escape: Callable[[str], str], block: slice = slice(None)
) -> list[tuple[str, bool]]:
    """Each text, and whether it is bold: only a tested win is, never just the largest mean."""
    pairs = zip(line.texts[block], line.verdicts[block], strict=True)
    return [(escape(text), verdict == BETTER) for text, verdict in pairs]
