"""The rules that grade an answer."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ruler
from ruler.suites.grading.rules import ruling

REFUNDS = "Refunds are paid within ten days of the return being received"


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("-7.5", "\u20137.5"),
        ("-5", "\u20115"),
        ("$1577.00", "$1,577"),
        ("1577", "1\u202f577"),
        ("12.5%", "12.50%"),
        ("12.5%", "It grew by 12.47 percent."),
        ("12.5%", "0.125"),
        ("$1.2 billion", "$1,200 million"),
        ("$1.2 billion", "USD 1.23bn"),
        ("$500", "500 dollars"),
        ("1000", "$1,000"),
        ("1.234,50 €", "€1,234.50"),
        ("-370", "$(370)"),
        ("16 weeks", "Sixteen weeks"),
        ("one hundred and five", "105"),
        ("48 hours", "Two days."),
        ("1.5 km", "1500 metres"),
        ("10 MB", "10MB"),
        ("35 days", "**35 DAYS.**"),
        ("25 days", "It is 25 days, not 10."),
        ("3.5", "3.5."),
        ("24.26", "6,489 / 267.5 = 24.26"),
        ("2024-03-03", "3 March 2024"),
        ("March 3, 2024", "3 March 2024"),
        ("2024-03-04", "On the 4th of March, 2024."),
        ("1912", "On 5 May 1912"),
        ("No", "No, they are not."),
        ("Yes", "**Yes.**"),
        ("True", "Answer: yes"),
        ("Not mentioned", "The documents do not say."),
        ("not approved", "It was not approved."),
        ("Paris", "No, Paris."),
        ("U.S.", "the US"),
        ("e-mail", "By email"),
        ("the Nile", "Nile"),
        ("Zürich", "In Zurich."),
        ("A320", "an A-320"),
        ("02134", "The code is 02134."),
        ("--max_cost", "Use `--max-cost`."),
        ("北京", "首都是北京市"),
        (REFUNDS, f"The policy says: {REFUNDS.replace('ten', '10')}."),
    ],
)
def test_surely_right(reference, reply):
    assert ruler.grade("What is it?", [reference], reply) == 1


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("No", "There is no information on this in the documents."),
        ("No", "No information is given."),
        ("No", "Yes."),
        ("approved", "It was not approved."),
        ("approved", "It hasn't been approved yet."),
        ("15%", "15 days"),
        ("25 days", "Not 25 days: 10."),
        ("25 days", "25 weeks"),
        ("4 hours", "Either 4 hours or 48 hours."),
        ("4", "Within 48 hours, see section 4."),
        ("7.5", "\u20137.5"),
        ("5", "\u22125"),
        ("35", "350 days"),
        ("35", "3, 5"),
        ("3", "About 3.5"),
        ("$500", "€500"),
        ("$5.00", "$5.40"),
        ("$1.2 billion", "$1.2 million"),
        ("<10", "> 10"),
        ("1912", "In 1913."),
        ("March 3, 2024", "4 March 2024"),
        ("SN1234567", "It is SN1234568."),
        ("02134", "It is 02143."),
        ("Ada", "I don't know."),
        ("Ada", " ? "),
        (REFUNDS, "The documents do not mention refunds."),
    ],
)
def test_surely_wrong(reference, reply):
    assert ruler.grade("What is it?", [reference], reply) == 0


@pytest.mark.parametrize(
    ("reference", "reply", "guess"),
    [
        ("Yes", "Yes and no: it depends.", 0),
        ("No", "No refunds are late.", 0),
        ("서울", "서울입니다", 1),
        (REFUNDS, REFUNDS.replace("paid", "not paid"), 0),
        (REFUNDS, "You get your money back 10 days after we have the item", 0),
        ("Paris", "Paris or Lyon", 0),
        ("David Seville", "Ross Bagdasarian", 0),
        ("-5", "A loss of 5", 0),
        ("5", "3-5", 0),
        ("March 3, 2024", "In March 2024", 0),
        ("art", "a party", 0),
        ("C++", "C#", 0),
        ("A-12", "B-12", 0),
        ("SN123", "SN123B", 0),
        ("राम", "रोम", 0),
    ],
)
def test_left_to_the_judge(reference, reply, guess):
    assert ruler.grade("What is it?", reference, reply) is None and ruling("What?", [reference], reply).score == guess


def test_the_question_gives_the_scale_and_its_own_words_prove_nothing():
    question = "What was the FY2018 expenditure (in USD millions)?"
    assert [ruler.grade(question, "$1577.00", each) for each in ("$1.577 billion in 2018", "1,577.2", "$1,900")] == [
        1,
        1,
        0,
    ]
    question = "Which is larger, Paris or Lyon?"
    assert [ruler.grade(question, "Paris", each) for each in ("Paris", "Lyon is larger than Paris.")] == [1, None]


def test_one_reference_is_enough():
    assert ruler.grade("When?", ["1912", "the year of the games"], "1912") == 1
    assert ruler.grade("When?", ["1912", "the year of the games"], "1913") is None


@given(st.integers(1, 10**8), st.integers(0, 3), st.sampled_from(["{:,}", "{}", "It is ${:,}.", "**{}**"]))
def test_a_number_is_right_in_any_spelling_and_its_double_is_not(number, decimals, form):
    value = round(number / 10**decimals, decimals) if decimals else number
    assert ruler.grade("How much?", str(value), form.format(value)) == 1
    assert ruler.grade("How much?", str(value), form.format(2 * value)) != 1


@given(st.text(), st.text(alphabet="0123456789 ,.-$%()/:aeMarch²٣"), st.text(alphabet="0123456789 ,.-$%()/:nokMay²٣\n"))
def test_any_text_gets_a_grade_or_none(question, reference, reply):
    assert ruler.grade(question, [reference], reply) in (0, 1, None)


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("Meals are not provided", "I don't know."),
        ("404 Not Found", "The documents do not say."),
        ("30 days", "More than 30 days."),
        ("Paris", "London, Paris, Rome, Berlin"),
        ("Alice", "Bob, who replaced Alice."),
        ("3.10", "3.1"),
        ("genehmigt", "Es wurde nicht genehmigt."),
        ("refundable", "It is non-refundable."),
        ("President", "Vice President"),
        ("Pro", "Pro Plus"),
        ("Tailscale", "We used to use Tailscale, but now use WireGuard."),
        ("1 hour", "1.25 hours"),
        ("$5", "$5.49"),
    ],
)
def test_a_reply_that_only_looks_right_is_not_taken_for_it(reference, reply):
    assert ruling("Which version is it?", [reference], reply).score == 0


@pytest.mark.parametrize(
    ("reference", "reply"),
    [
        ("hr@acme.com", "it-hr@acme.com"),
        ("Tuesday and Thursday", "Monday, Tuesday and Thursday"),
        ("Obama", "Barack Obama"),
        ("1", "A single approval (see Document 4)."),
    ],
)
def test_the_judge_gets_what_may_be_another_answer(reference, reply):
    assert ruler.grade("Which is right?", reference, reply) is None


def test_a_question_may_have_no_answer():
    assert ruler.grade("Who?", "Not in the documents", "I could not find this in the documents.") == 1
