"""The strict score: which spellings are the same value, and which are another."""

import pytest

from ruler.suites.hard.scorer import ONLY_VALUE
from ruler.suites.hard.spellings import values_in
from ruler.suites.scoring import AnswerKey


def only_value(answer, references):
    return ONLY_VALUE.score(answer, AnswerKey(references))


SAME = {
    "May 1, 2031": "may 1 2031|1 May 2031|May 1st, 2031|the 1st of May, 2031|May 01, "
    "2031|2031-05-01|5/1/2031|01.05.2031|"
    "1-May-2031|2031/5/1|2031年5月1日|2031\u201305\u201301|1. May 1, 2031|**May\u202f1,\u202f2031**.",
    "September 12, 2044": "Sept. 12, 2044|12 Sep 2044|September the 12th of 2044|12/9/2044",
    "May 1": "May 1.|1st of May",
    "$1.2M": "$1.2 million|1.2m|USD 1,200,000|$1,200,000.00|1200000|1 200 000|$1.20M|1.2 million dollars|$1,200K|1.2mn|"
    r"a $1.2-million budget|$\boxed{\$1.2\text{M}}$|It is $1.2M.|\$1.2\,\text{M}",
    "$3.0M": "$3M|3 million",
    "BRT-4521": "brt-4521|BRT 4521|BRT4521|BRT\u20114521|BRT\u20134521|`BRT-4521`.|BRT-4521—1 of them|代码是BRT-4521。",
    "Ada Chen": "ADA CHEN|Dr. Ada Chen's team|_Ada Chen_|Ada\nChen|Ada Chen—the lead",
}
OTHER = {
    "May 1, 2031": "May 12, 2031|May 1, 2032|May 1|11 May 2031|May 2031|2031-05-11|May 1, 20311|15/1/2031",
    "May 1": "May 12|21 May|dismay 1",
    "$1.2M": "$11.2M|$1.25M|$1.2B|$1.2|$12M|$0.1.2M|11,200,000|1,200,000,000|€1.2M|1.2 miles",
    "BRT-4521": "BRT-45210|ABRT-4521|BRT-452|4521|BRT-4521-B|BRT-4521.5",
    "Ada Chen": "Ada Cheng|Nada Chen|Chen|Ada Chen-Li|Ada Chené|",
}


def cases(table):
    return [(value, answer) for value, answers in table.items() for answer in answers.split("|")]


@pytest.mark.parametrize(("value", "answer"), cases(SAME))
def test_an_ordinary_spelling_counts_for_the_answer_and_for_a_twin(value, answer):
    assert only_value(answer, [value]) == 1
    assert values_in(answer, ["Someone Else", value]) == [value]


@pytest.mark.parametrize(("value", "answer"), cases(OTHER))
def test_a_part_or_a_neighbour_does_not(value, answer):
    assert only_value(answer, [value]) == 0


@pytest.mark.parametrize(
    ("answer", "score"),
    [
        ("unknown", 1),
        ('"Unknown."', 1),
        ("The Velora project has no lead here, so: unknown. Only Project Velara is listed, among 4.", 1),
        ("Final Answer: Unknown", 1),
        ("Unknown. Perhaps Kolana was meant?", 1),
        ("unknown\n\n**Related Projects**\nNone of them is this one.", 1),
        ("unknown\n\n## Closest Match", 1),
        ("Unknown. Perhaps Will Smith", 0),
        ("Unknown, maybe Robin Banks", 0),
        ("", 0),
        ("I cannot say.", 0),
        ("unknowns", 0),
        ("Unknown, but probably John Smith", 0),
        ("unknown (Dr. Smith?)", 0),
        ("unknown, about 2 million", 0),
        ("unknown: March 2031", 0),
        ("unknown or AB-12", 0),
    ],
)
def test_where_there_is_no_answer(answer, score):
    assert only_value(answer, ["unknown"]) == score


@pytest.mark.parametrize(
    ("answer", "score"),
    [("Not $8.59M but $9.10M", 0), ("It isn't $8.59M.", 0), ("Not $9.10M but $8.59M", 1), ("$8.59M, not more", 1)],
)
def test_a_value_that_is_denied_is_not_given(answer, score):
    assert only_value(answer, ["$8.59M"]) == score


def test_a_runaway_reply_is_scored():
    assert only_value("1" * 50_000 + " 1," * 20_000 + " A" * 20_000 + " $1.2M", ["$1.2M"]) == 1
