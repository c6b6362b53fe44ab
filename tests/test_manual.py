"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys

import pytest

from multiact.spec.shipped import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize(
    ("page", "shown"),
    [
        ("activations", r"my_acts\.wavy"),
        ("models", "0: ReLU at 2, 32 units"),
        ("data", r"holding out 3\d of 178 samples, stratified.*'Unnamed: 0' looks like an id"),
        ("library", r"tensor\(\d\)\n$"),
    ],
)
def test_the_examples_of_a_page_run(multiact, folder, page, shown):
    output = ""
    for language, text in re.findall(r"```(\w+)\n(.*?)```", read(f"docs/{page}.md"), re.DOTALL):
        lines = text.replace("\\\n", "").splitlines()
        if language == "python":
            (folder / lines[0].removeprefix("# ")).write_text(text)
        for program, *arguments in map(shlex.split, lines if language == "sh" else []):
            if program == "multiact":
                finished = multiact(*arguments)
                assert finished.status == 0, finished.err
                output += finished.err + finished.out
            else:
                output += subprocess.check_output([sys.executable, *arguments], text=True)
    assert re.search(shown, output, re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)


def read(path):
    return (ROOT / path).read_text(encoding="utf-8")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", read(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
