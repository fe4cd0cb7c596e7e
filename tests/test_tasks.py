"""Each family's prompts have the benchmark's structure."""

import json
import math
import re
from collections import Counter
from itertools import pairwise

import pytest

import ruler
from ruler.text import corpora, datafiles
from tests.support import toy_tokenizers
from tests.support.reader import asked_keys, context_of, needles_in, wording
from tests.support.results import rows

UUID = r"[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}"


@pytest.fixture
def samples(tokenizer, tmp_path):
    def make(task, length=4096, count=10, **more):
        settings = ruler.Settings(
            tokenizer_path=tokenizer, tasks=task, max_seq_length=length, num_samples=count, result_dir=tmp_path, **more
        )
        return rows(ruler.generate(settings) / f"synthetic/{length}/data/{task}/validation.jsonl")

    return make


@pytest.mark.parametrize(
    ("task", "needles", "keys", "asked", "value"),
    [
        ("niah_single_1", 1, 1, 1, r"[1-9]\d{6}"),
        ("niah_single_3", 1, 1, 1, UUID),
        ("niah_multikey_1", 4, 4, 1, r"[1-9]\d{6}"),
        ("niah_multivalue", 4, 1, 1, r"[1-9]\d{6}"),
        ("niah_multiquery", 4, 4, 4, r"[1-9]\d{6}"),
    ],
)
def test_needles(samples, task, needles, keys, asked, value):
    for row in samples(task):
        found, wanted = needles_in(row["input"]), asked_keys(row["input"])
        assert (len(found), len(dict(found)), len(wanted)) == (needles, keys, asked)
        assert sorted(row["outputs"]) == sorted(value for key, value in found if key in wanted)
        assert all(re.fullmatch(value, text) for _, text in found)
        single = len(row["outputs"]) == 1
        assert row["input"].startswith("A " if single else "Some ")
        assert row["answer_prefix"].endswith(" is" if single else " are")
        context = context_of(row["input"], "niah")
        assert all(
            abs(context.index(text) / len(context) - depth) < 0.06
            for text, depth in zip(row["outputs"], row["depths"], strict=True)
        )


def test_a_haystack_of_needles_never_repeats_the_asked_key_and_differs_between_samples(samples):
    made = samples("niah_multikey_3")
    for row in made:
        lines = context_of(row["input"], "niah").split("\n")
        assert len(needles_in(row["input"])) == len(set(lines)) == len(lines)
        assert sum(asked_keys(row["input"])[0] in line for line in lines) == 1 and row["outputs"][0] not in lines[-1]
    assert len(set(needles_in(made[0]["input"])) & set(needles_in(made[1]["input"]))) < 8


def test_essays_start_at_their_start_and_needles_take_all_40_depths(samples):
    made = samples("niah_single_2", count=300)
    for row in made[:40]:
        needle = wording()["niah"]["needle"].format(
            type_needle_v="numbers", key=asked_keys(row["input"])[0], value=row["outputs"][0]
        )
        before, after = context_of(row["input"], "niah").split(needle)
        assert corpora.essays().startswith(f"{before}{after[1:]}".strip() + " ")
        assert not before or not after or re.search(r"[.!?]\W* $", before)
    depths = {round(row["depths"][0], 2) for row in made}
    assert {0, 1} <= depths and len(depths) >= 36


def test_variable_tracking(samples, tokenizer):

    made = samples("vt")
    for row in made:
        example, task = row["input"].split("\n\n\n\n")
        names = row["outputs"]
        lines = [
            f"VAR {names[0]} = {re.findall(r'[0-9]{5}', task)[-1]} ",
            *(f"VAR {b} = VAR {a}  " for a, b in pairwise(names)),
        ]
        places = [task.index(line + wording()["noise"] + "\n") for line in lines]
        assert places == sorted(places) and task.count("VAR ") == 9
        assert example.startswith(" M") and re.search(r":  [A-Z]{3}( [A-Z]{3}){4}$", example)
        assert 440 < toy_tokenizers.counter(tokenizer)(example) <= 500 - 30
    assert len({row["input"].split("\n\n\n\n")[0][-200:] for row in made}) == len(made)


@pytest.mark.parametrize(
    ("length", "task_counts", "example_counts"), [(4096, (30, 3), {10: 10, 3: 30}), (4000, (6, 1), {3: 10, 1: 10})]
)
def test_common_words(samples, length, task_counts, example_counts):
    for row in samples("cwe", length):
        example, task = (
            re.split(r" ?(\d+)\. ", line)[1:] for line in row["input"].split("\n") if line.startswith("1. ")
        )
        assert task[::2] == [str(number) for number in range(1, len(task) // 2 + 1)]
        counts = Counter(task[1::2])
        assert set(counts.values()) == set(task_counts)
        assert sorted(word for word in counts if counts[word] == task_counts[0]) == sorted(row["outputs"])
        assert Counter(Counter(example[1::2]).values()) == example_counts
        assert f"{row['answer_prefix']}1. " in row["input"]


def test_frequent_words_follow_zipfs_law(samples):
    for row in samples("fwe", 8192):
        words, counts = zip(
            *Counter(context_of(row["input"], "freq_words_extraction").split(" ")).most_common(), strict=True
        )
        assert list(words[:4]) == ["...", *row["outputs"]] and counts[3] > counts[4]
        assert all(re.fullmatch("[a-z]{6}", word) for word in words[1:])
        totals = [total for total in range(counts[0], 2 * counts[0]) if int(total * 6 / math.pi**2) == counts[0]]
        laws = [
            [count for rank in range(1, 8192 // 50 + 1) if (count := int(total * 6 / (math.pi * rank) ** 2))]
            for total in totals
        ]
        assert list(counts) in laws


def documents_in(prompt):
    parts = re.split(r"(?:^|\n\n)Document (\d+):\n", context_of(prompt, "qa"))
    assert parts[1::2] == [str(number) for number in range(1, len(parts) // 2 + 1)]
    return parts[2::2]


def question_in(prompt):
    return prompt.rpartition("\nQuestion: ")[2]


def test_squad_asks_the_first_500_with_the_gold_paragraph_anywhere(samples):
    official = [
        (entry["question"], [answer["text"] for answer in entry["answers"]], paragraph["context"], article)
        for article in json.loads(datafiles.read(datafiles.SQUAD))["data"]
        for paragraph in article["paragraphs"]
        for entry in paragraph["qas"]
        if not entry["is_impossible"]
    ]
    made = samples("qa_1", count=502)
    assert sorted((question_in(row["input"]), row["outputs"]) for row in made[:500]) == sorted(
        entry[:2] for entry in official[:500]
    )
    assert [question_in(row["input"]) for row in made[500:]] == [entry[0] for entry in official[500:502]]
    slots, titles, strays = Counter(), Counter(), 0
    for row in made[:500]:
        documents = documents_in(row["input"])
        gold, article = next(
            entry[2:] for entry in official if entry[0] == question_in(row["input"]) and entry[2] in documents
        )
        slots[documents.index(gold)] += 1
        titles[article["title"]] += row["index"] < 100
        own = {paragraph["context"] for paragraph in article["paragraphs"]}
        strays += not (set(documents) <= own or own <= set(documents))
        assert len(set(documents)) == len(documents)
    assert max(slots.values()) < 60 and max(titles.values()) < 60 and strays <= 10


@pytest.mark.parametrize("length", [1024, 4096])
def test_hotpotqa_keeps_its_supporting_paragraphs_at_any_length(samples, length):
    official = {entry["question"]: entry for entry in json.loads(datafiles.read(datafiles.HOTPOTQA))[:500]}
    for row in samples("qa_2", length, count=25):
        entry, documents = official[question_in(row["input"])], documents_in(row["input"])
        own = {title: f"{title}\n{''.join(sentences)}" for title, sentences in entry["context"]}
        needed = own if length == 4096 else dict(entry["supporting_facts"])
        assert {own[title] for title in needed} <= set(documents) and row["outputs"] == [entry["answer"]]
