"""The answer comes first on a page and last in a terminal, where every table fits."""

import re

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

import ruler
from ruler.show.blocks import Cell, Row, Table, as_text
from tests.support.made_up_results import write_replies
from tests.support.official import OFFICIAL_TASKS, PAPER_LENGTHS

WORDS = st.text("abc模型-/", min_size=1, max_size=60)


@given(st.lists(WORDS, min_size=2, max_size=14), st.lists(WORDS, min_size=1, max_size=3))
def test_any_table_fits_and_loses_no_figure(header, labels):
    cells = [
        [Cell(f"{row}.{at:02}", f"-{row}.{at} to +100.0", "n12 c3") for at in range(len(header) - 1)]
        for row in range(len(labels))
    ]
    text = as_text([Table("A title. " * 20, header, list(map(Row, labels, cells)))])
    assert max(map(cell_len, text.splitlines())) <= 100
    assert all(cell.text in text for row in cells for cell in row) and text.count("c3") == sum(map(len, cells))


def test_every_table_of_a_wide_comparison_and_of_a_report_fits(tmp_path):
    names = [f"an-organisation--a-model-with-a-long-name-{size}B-Instruct" for size in (8, 70, 405)]
    curves = [dict(zip(PAPER_LENGTHS, range(99, 0, -step), strict=False)) for step in (3, 7, 15)]
    folders = [write_replies(tmp_path / name, curve, 4) for name, curve in zip(names, curves, strict=True)]
    for report in (ruler.compare(folders, leaderboard=True), ruler.compare(folders[:2]), ruler.report(folders[2])):
        tables = [part for part in report.render().split("\n\n") if re.search("^-{10,}$", part, re.MULTILINE)]
        assert len(tables) >= 3 and max(len(line) for table in tables for line in table.splitlines()) <= 100


def test_only_real_changes_of_a_task_are_marked(tmp_path):
    base = write_replies(tmp_path / "base", {4096: 90}, 50)
    write_replies(tmp_path / "new", {4096: 30}, 50, ["vt"])
    new = write_replies(tmp_path / "new", {4096: 88}, 50, [task for task in OFFICIAL_TASKS if task != "vt"])
    report = ruler.compare([base, new, write_replies(tmp_path / "same", {4096: 90}, 50)])
    table = report.render().partition("Tasks by model, at 4K\n")[2].partition("\n\n")[0].splitlines()
    assert table[0].split() == ["task", "base", "new", "same"]
    assert [line.split() for line in table if "worse" in line or "better" in line] == [
        ["vt", "90.0", "30.0", "(-60.0)", "worse", "90.0"],
        ["average", "90.0", "83.5", "(-6.5)", "worse", "90.0"],
    ]
    assert report.render("html").count('<b class="flag">worse</b>') == 2


def test_a_page_begins_with_what_a_terminal_ends_with(tmp_path):
    folders = [write_replies(tmp_path / name, {4096: 99, 8192: score}, 20) for name, score in (("a", 99), ("b", 40))]
    report = ruler.compare(folders)
    headline, why, sure = report.render().split("\n\n")[-1].splitlines()
    assert (headline, why) == (
        "Choose a.",
        "a makes good use of at least 8K tokens (about 6,100 words), against 4K for b.",
    )
    top = report.render("html").partition("<table")[0]
    assert all(text in top for text in ("<h1>Choose a</h1>", why, sure, "Price of a request at 8K"))
    assert report.render("markdown").startswith("- Choose a.\n")
