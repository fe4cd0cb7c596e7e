"""The promises of the confusable-needle data set, through the library."""

import copy
import re
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from ruler.hard_needle import corrupt_example, generate_dataset, generate_hard_example
from tests.support import toy_tokenizers
from tests.support.hard_reader import PROJECT, VALUE, document_of, facts_in, read

KINDS = ["target", "swap_value", "remove"]
KEYS = {
    *("prompt", "target", "text", "question", "target_needle_type", "target_entity", "target_value"),
    *("needle_records", "num_needles", "ctx_chars", "pool_set", "is_corrupted"),
}
seeds, pool_sets = st.integers(), st.sampled_from(["default", "unseen"])


def source_of(*sentences):
    return SimpleNamespace(sample=lambda n, rng: rng.choices(sentences, k=n))


SOURCES = [
    None,
    source_of("One line.\n\nQuestion: and another?", "", "  Spaces \t inside. ", "<|endoftext|> {context} \ud800"),
    source_of("没有空格的句子。" * 90, "x" * 3000),
]


def check(row):
    document, records = document_of(row["prompt"]), row["needle_records"]
    assert row["text"] == f"{row['prompt']} {row['target']}"
    assert row["target"] == row["target_value"]
    assert len(records) == row["num_needles"] - (row.get("corruption_type") == "remove")
    assert len({record["entity"] for record in records}) == len({record["value"] for record in records}) == len(records)
    assert document == " ".join(document.split())
    for record in records:
        assert document.startswith(record["sentence"], record["char_pos"])
        assert record["depth_frac"] == record["char_pos"] / len(document)
        assert record["entity"] in record["sentence"] and record["value"] in record["sentence"]
        assert record["type"] == row["target_needle_type"]


@pytest.fixture(scope="module")
def tokenizers(tokenizer, marking_tokenizer, tmp_path_factory):
    merging = toy_tokenizers.space_marking(tmp_path_factory.mktemp("hard") / "merging", merges_across_spaces=True)
    by_fours = SimpleNamespace(encode=lambda text, add_special_tokens: range(0, len(text), 4))
    return [*map(AutoTokenizer.from_pretrained, (tokenizer, marking_tokenizer, merging)), by_fours]


def test_the_defaults():
    row = generate_hard_example()
    assert set(row) == KEYS
    assert set(row["needle_records"][0]) == {"type", "entity", "value", "sentence", "char_pos", "depth_frac"}
    assert (row["num_needles"], row["ctx_chars"], row["pool_set"], row["is_corrupted"]) == (3, 8000, "default", False)
    assert row != generate_hard_example()
    assert generate_hard_example(2, 500, None, seed=1) == generate_hard_example(2, 500, seed=1)
    assert generate_dataset(0) == []


@given(seeds, st.integers(1, 250), st.integers(1, 30_000), st.sampled_from(SOURCES), pool_sets, st.booleans())
def test_every_position_is_true_in_every_row(seed, needles, size, source, pool_set, paraphrase):
    row = generate_hard_example(needles, size, source, seed=seed, pool_set=pool_set, paraphrase=paraphrase)
    for each in (row, *(corrupt_example(row, corruption_type=kind, seed=seed) for kind in KINDS)):
        check(each)
    bare = len(" ".join(record["sentence"] for record in row["needle_records"]))
    assert size - 26 <= len(document_of(row["prompt"])) <= max(size, bare)


@given(seeds, st.integers(1, 8), st.integers(0, 600), st.sampled_from(SOURCES), st.integers(0, 3))
def test_the_token_limit_is_exact_and_loses_no_needle(tokenizers, seed, needles, spare, source, which):
    limit = {"ctx_tokens": 40 * needles + spare, "tokenizer": tokenizers[which]}
    flags = {"num_needles": needles, "ctx_chars": 10**7, "distractors": source, "seed": seed, **limit}
    made = generate_dataset(3, include_corrupted=True, corruption_ratio=1, **flags)
    for row in [*made, *(corrupt_example(row, corruption_type="swap_value", seed=0, **limit) for row in made[::2])]:
        check(row)
        short = limit["ctx_tokens"] - len(
            tokenizers[which].encode(document_of(row["prompt"]), add_special_tokens=False)
        )
        assert short >= 0
        assert row["is_corrupted"] or short <= (3 if source else 1)  # one character can take several tokens


def test_a_dearer_swapped_value_costs_filler_and_not_the_limit():
    row = generate_hard_example(3, 600, seed=0)
    words = document_of(row["prompt"]).split()

    def encode(text, add_special_tokens):
        return [0 for word in text.split() for _ in range(1 if word in words else 3)]

    limit = {"ctx_tokens": len(words), "tokenizer": SimpleNamespace(encode=encode)}
    swapped = corrupt_example(row, corruption_type="swap_value", seed=0, **limit)
    check(swapped)
    assert len(document_of(swapped["prompt"]).split()) == len(words) - 2


def test_the_tighter_of_the_two_limits_ends_the_document(tokenizers):
    row = generate_hard_example(3, 1000, ctx_tokens=5000, tokenizer=tokenizers[0], seed=0)
    assert 975 <= len(document_of(row["prompt"])) <= 1000


def near(first, second):
    """One letter or digit apart, or the same day of another month."""
    if "," in first and first.split()[1:] == second.split()[1:]:
        return first != second
    short, long = sorted([first, second], key=len)
    if len(short) == len(long):
        return sum(map(str.__ne__, short, long)) == 1
    return any(long[:place] + long[place + 1 :] == short for place in range(len(long)))


@given(seeds, st.sampled_from([2, 3, 6, 11, 200]), pool_sets)
def test_every_needle_has_a_near_twin_in_name_and_in_value(seed, needles, pool_set):
    facts = facts_in(generate_hard_example(needles, 100, seed=seed, pool_set=pool_set)["prompt"])
    assert len(facts) == needles
    for project, value in facts:
        assert any(near(project, other) for other, _ in facts)
        assert any(near(value, other) for _, other in facts)


def test_the_most_needles_work_for_every_type_and_the_pools_share_nothing():
    seen = {}
    for pool_set in ("default", "unseen"):
        made = generate_dataset(
            12, num_needles=2000, ctx_chars=1, pool_set=pool_set, include_corrupted=True, corruption_ratio=1
        )
        assert len({row["target_needle_type"] for row in made}) == 4
        for row in made:
            check(row)
        records = [record for row in made for record in row["needle_records"]]
        seen[pool_set] = {record[key] for record in records for key in ("entity", "value")}
        seen[pool_set] |= {row["target"] for row in made} - {"unknown"}
        seen[pool_set] |= {name for record in records if record["type"] == "lead" for name in record["value"].split()}
    assert not seen["default"] & seen["unseen"]


def test_no_document_has_two_dates_that_read_alike_in_figures():
    made = generate_dataset(12, num_needles=1000, ctx_chars=1)
    dated = [row for row in made if row["target_needle_type"] == "deadline"]
    assert dated
    months = ["January", "February", "March", "April", "May", "June"]
    for row in dated:
        dates = [record["value"].replace(",", "").split() for record in row["needle_records"]]
        assert len({(year, frozenset([months.index(month) + 1, int(day)])) for month, day, year in dates}) == 1000


@given(seeds, st.sampled_from([1, 3, 200]), pool_sets, st.booleans())
def test_each_corruption_does_what_it_says(seed, needles, pool_set, paraphrase):
    row = generate_hard_example(needles, 2000, seed=seed, pool_set=pool_set, paraphrase=paraphrase)
    untouched, values = copy.deepcopy(row), {record["value"] for record in row["needle_records"]}
    wrong, swapped, removed = (corrupt_example(row, corruption_type=kind, seed=seed) for kind in KINDS)
    assert row == untouched
    assert read(row["prompt"]) == row["target"]
    assert wrong["prompt"] == row["prompt"] and wrong["target"] not in values
    assert read(swapped["prompt"]) == swapped["target"] not in values
    assert read(removed["prompt"]) == removed["target"] == "unknown"
    assert row["target"] not in [value for each in (swapped, removed) for _, value in facts_in(each["prompt"])]
    for each, kind in zip((wrong, swapped, removed), KINDS, strict=True):
        assert set(each) == KEYS | {"corruption_type", "original_target"}
        assert (each["is_corrupted"], each["corruption_type"], each["original_target"]) == (True, kind, row["target"])


def test_corrupted_rows_follow_their_originals_and_change_no_other_row():
    made = generate_dataset(300, ctx_chars=300, include_corrupted=True)
    assert [row for row in made if not row["is_corrupted"]][:50] == generate_dataset(50, ctx_chars=300)
    pairs = [(made[number - 1], row) for number, row in enumerate(made) if row["is_corrupted"]]
    assert 40 <= len(pairs) <= 80
    assert all(
        (first["question"], first["target"]) == (row["question"], row["original_target"]) for first, row in pairs
    )
    assert {row["corruption_type"] for _, row in pairs} == set(KINDS)


def test_the_asked_needle_is_at_any_place():
    made = generate_dataset(300, ctx_chars=300)
    places = Counter([record["entity"] for record in row["needle_records"]].index(row["target_entity"]) for row in made)
    assert all(75 <= places[place] <= 125 for place in range(3))


def test_the_filler_is_varied_and_holds_no_name_or_value():
    row = generate_hard_example(3, 500_000, seed=0)
    filler = document_of(row["prompt"])
    for record in row["needle_records"]:
        filler = filler.replace(record["sentence"] + " ", "")
    sentences = filler.split(". ")
    assert len(set(sentences)) == len(sentences) > 4000
    assert not PROJECT.search(filler) and not VALUE.search(filler) and not re.search(r"\d", filler)


@given(seeds)
def test_foreign_filler_cannot_give_away_or_contradict_a_fact(seed):
    records = generate_hard_example(seed=seed)["needle_records"]
    spoilers = [
        text
        for record in records
        for text in (
            record["sentence"],
            f"Spoiler: {record['entity'].upper()} was cancelled.",
            "Spoiler: it is "
            f"{record['value'].replace('M', ' million') if '$' in record['value'] else record['value']}.",
        )
    ]
    row = generate_hard_example(3, 2000, source_of("Harmless words.", *spoilers), seed=seed)
    assert "Harmless" in row["prompt"] and "Spoiler" not in row["prompt"]
    assert [row["prompt"].count(record["sentence"]) for record in records] == [1, 1, 1]


def test_paraphrasing_changes_the_wording_and_not_the_facts():
    plain, varied = (generate_dataset(100, ctx_chars=300, paraphrase=flag) for flag in (False, True))
    assert [facts_in(row["prompt"]) for row in plain] == [facts_in(row["prompt"]) for row in varied]

    def forms(made):
        records = [record for row in made for record in row["needle_records"]]
        facts = {record["sentence"].replace(record["entity"], "").replace(record["value"], "") for record in records}
        return len(facts), len({row["question"].replace(row["target_entity"], "") for row in made})

    assert (forms(plain), forms(varied)) == ((4, 4), (24, 16))


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"num_needles": 0}, "num_needles .* from 1 to 2,000"),
        ({"num_needles": 2.5}, "whole number"),
        ({"ctx_chars": 10**12}, "ctx_chars .* to 100,000,000"),
        ({"num_examples": 10**7}, "held in memory"),
        ({"ctx_tokens": 100}, "go together"),
        ({"ctx_tokens": 100, "tokenizer": "gpt2"}, "tokenizer must be an object"),
        ({"ctx_tokens": 5, "tokenizer": SimpleNamespace(encode=lambda text, **_: text)}, "needles alone take"),
        ({"pool_set": "unsen"}, "Did you mean 'unseen'"),
        ({"corruption_ratio": float("nan")}, "from 0 to 1"),
        ({"distractors": ["A list."]}, "sample"),
        ({"distractors": source_of(" ")}, "no usable sentence"),
        ({"distractors": source_of(None)}, "list of strings"),
    ],
)
def test_wrong_arguments_are_refused(arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        generate_dataset(**{"num_examples": 1, **arguments})


def test_rows_that_cannot_be_corrupted_are_refused():
    row = generate_hard_example(seed=0)
    for bad, complaint in (
        (corrupt_example(row, corruption_type="remove"), "no longer holds"),
        ({"prompt": "x"}, "missing"),
        ({**row, "prompt": "x"}, "do not match"),
    ):
        with pytest.raises(ValueError, match=complaint):
            corrupt_example(bad)
    with pytest.raises(ValueError, match="Did you mean 'swap_value'"):
        corrupt_example(row, corruption_type="swap-value")
