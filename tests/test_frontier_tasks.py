"""The five tasks of the suite frontier: their samples and their scorers."""

import re
import statistics
from collections import Counter, defaultdict

import pytest

import ruler
from ruler.core.progress import Progress
from ruler.plan.choosing import choose_tasks
from ruler.plan.plan import ModelFacts, make_plan
from ruler.plan.prompts import Prompts
from ruler.plan.source import Scale
from ruler.suites.catalog import built_in_tasks
from ruler.suites.scoring import AnswerKey
from tests.support import frontier_solvers as solvers
from tests.support.cases import slow
from tests.support.frontier_solvers import TASKS, solver_for
from tests.support.recount import check_lengths
from tests.support.results import scores


def samples_of(name, tokenizer, length, contexts, **flags):
    settings = ruler.Settings(suite="frontier", tasks=name, tokenizer_path=tokenizer, **flags)
    prompts = Prompts(settings, Progress())
    plan = make_plan(settings, choose_tasks(settings, Progress()), prompts, ModelFacts(), Progress())
    source = prompts.source(task := plan.tasks[name], length, Scale())
    for index in range(contexts):
        for question in range(task.questions_at(length)):
            sample = source.build(index, question).sample
            yield task, sample, [str(turn.content) for turn in sample.prompt.turns]


def score(task, sample, answer):
    return task.scorer.score(f"Answer: {answer}", AnswerKey(sample.references, (), sample.metadata))


@pytest.mark.parametrize(("difficulty", "length"), [("easy", 4096), ("standard", 8192), slow("extreme", 32768)])
def test_a_solver_that_reads_the_prompt_scores_100_and_the_lengths_are_kept(
    run, server, folder, tokenizer, difficulty, length
):
    server.on_post = solvers.answering
    ran = run(tasks=None, difficulty=difficulty, max_seq_length=length, num_samples=2, questions_per_context=3)
    assert ran.code == 0 and scores(folder(length)) == dict.fromkeys(TASKS, 100), ran.text
    assert "slower" not in ran.err and len({request.prompt for request in server.posts}) == 30
    for request in server.posts:
        request.body["max_tokens"] = 256 if len(request.body["messages"]) > 1 else 128
    check_lengths(server.posts, length, tokenizer)


@pytest.mark.parametrize("difficulty", ["standard", slow("growing")])
@pytest.mark.parametrize("name", TASKS)
def test_shortcuts_and_half_of_the_context_fall_far_short(name, difficulty, marking_tokenizer, tokenizer):
    found, chosen = defaultdict(list), marking_tokenizer if difficulty == "standard" else tokenizer
    for task, sample, turns in samples_of(name, chosen, 12_288, 12, difficulty=difficulty):
        whole = solver_for(turns)
        assert score(task, sample, whole.solve()) == 1
        for shortcut, answer in (
            whole.shortcuts() | {half: solver_for(turns, half).solve() for half in (0, 1)}
        ).items():
            found[shortcut].append(100 * score(task, sample, answer))
    means = {shortcut: statistics.fmean(values) for shortcut, values in found.items()}
    assert means.pop("every candidate") == 0 and max(means.pop(0), means.pop(1)) < 70
    assert max(means.values()) < task.chance + 18, means


@pytest.mark.parametrize("length", [8192, 65536])
def test_each_task_keeps_its_design_at_any_length(length, tokenizer):
    for _, sample, turns in samples_of("nth_reply", tokenizer, length, 1, difficulty="standard"):
        chat, counts = solver_for(turns), Counter(turns[:-1:2])
        keys = [re.search(r"the (\w+) folder of team (\w+) in (\w+)", text).groups() for text in [chat.wanted, *counts]]
        differing = {tuple(a != b for a, b in zip(keys[0], key, strict=True)) for key in keys}
        assert {(True, False, False), (False, True, False), (False, False, True)} <= differing
        assert len(chat.replies) == 4 and sum(count != 4 for count in counts.values()) <= 1
        assert len(set(turns[1::2])) == len(turns) // 2 and 600 <= len(sample.references[0]) <= 720
    for _, sample, turns in samples_of("graph_walk", tokenizer, length, 1, difficulty="standard"):
        graph = solver_for(turns)
        assert {degree for _, degree in graph.graph.out_degree} == {3} and 3 <= len(sample.references) <= 12
        assert len(set(graph.edges)) == len(graph.edges) and all(one != other for one, other in graph.edges)
    for _, sample, turns in samples_of("tally", tokenizer, length, 1, difficulty="standard"):
        records = "\n".join(re.findall(r"^- .*", turns[0], re.MULTILINE))
        assert len(solver_for(turns).own) == 40 and not re.search("|".join(set(solvers.KIND_OF.values())), records)
        assert sample.metadata["kind"] != "count" or 5 <= int(sample.references[0]) <= 30
    for _, _, turns in samples_of("implied_needle", tokenizer, length, 3, difficulty="standard"):
        essay = solver_for(turns)
        assert essay.text.count(solvers.CUE_OF[essay.target]) == 1 and f"{essay.target}." in essay.text


@pytest.mark.parametrize(("length", "factor"), [(4096, 1), (16384, 4), slow(65536, 16), slow(2**20, 256)])
def test_growing_evidence_keeps_its_share_of_the_context(length, factor, tokenizer):
    found = {}
    for name in TASKS:
        for task, sample, turns in samples_of(
            name, tokenizer, length, 1, questions_per_context=2, difficulty="growing"
        ):
            found[name] = solver_for(turns)
            assert score(task, sample, found[name].solve()) == 1 and 0.95 * length < sample.length <= length
    assert len(found["nth_reply"].replies) == min(4 * factor, 64) and found["graph_walk"].depth == min(4 * factor, 64)
    assert len(found["tally"].own) == min(40 * factor, 1280)
    log = found["state_tracking"]
    carrier, handovers = next(event[0] for event in log.events if event[-1] == log.parcel), 0
    for who, verb, *rest in log.events[next(at for at, event in enumerate(log.events) if event[-1] == log.parcel) :]:
        if (who, verb) == (carrier, "sends"):
            carrier, handovers = rest[0], handovers + 1
    assert min(5 * factor, 160) - handovers in (2, 3)
    decoys = re.findall(r"has never (\w+)", found["implied_needle"].text)
    assert len(set(decoys)) >= 3


@pytest.mark.parametrize(("difficulty", "hops"), [("easy", 3), ("standard", 5)])
def test_a_parcels_place_depends_on_exactly_its_hops(tokenizer, difficulty, hops):
    for _, sample, turns in samples_of("state_tracking", tokenizer, 4096, 1, difficulty=difficulty):
        log = solver_for(turns)
        without = (log.solve(log.events[:at] + log.events[at + 1 :]) for at in range(len(log.events)))
        assert sum(place != sample.references[0] for place in without) == hops


def test_the_facts_are_many_one_to_one_and_share_no_stem():
    assert len(solvers.CUE_OF) == sum(map(len, solvers.FACTS)) >= 200
    for target, cue in solvers.CUE_OF.items():
        stems = [{word[:4] for word in re.findall(r"\w{4,}", text.lower())} for text in (target, cue)]
        assert stems[0].isdisjoint(stems[1]), (target, cue)


def test_the_controls_label_the_records_and_ask_literally(run, server, tmp_path):
    (tmp_path / "tasks.yaml").write_text(
        "labelled: {task: tally, args: {labelled: true, records: 20, questions_per_context: 1}}\n"
        "literal: {task: implied_needle, args: {literal: true, needles: 4, questions_per_context: 1}}"
    )
    server.on_post = lambda request: "?"
    assert (
        run(tasks="custom", task_file=tmp_path / "tasks.yaml", num_samples=1, max_seq_length="2k", threads=1).code == 0
    )
    notes, essay = (request.prompt for request in server.posts)
    assert re.search(r"\. \(fruit\)\n", notes) and "Question: Which person spent a whole afternoon at " in essay


CLIPPINGS = [" ".join(f"word{number}x{place}" for place in range(90)) + "." for number in range(8)]
OPENINGS = [" ".join(text.split()[:12]) for text in CLIPPINGS]
KEYS = {
    "nth_reply": AnswerKey([CLIPPINGS[1]], (), {"nth": 2, "openings": OPENINGS}),
    "graph_walk": AnswerKey(["kx0001", "kx0002", "kx0003"]),
    "tally": AnswerKey(["12"], (), {"kind": "count"}),
    "state_tracking": AnswerKey(["attic"]),
    "implied_needle": AnswerKey(["Kalomir"], (), {"names": "Kalomir Tavesun"}),
}
WORKING = "I went through it all, past Tavesun, the barn, kx0009 and 40 others. " * 4
FORMS = [
    "Answer: {}",
    "{}",
    "...\n\n**Answer:** {}.",
    "...\n\n**Final Answer: {}**\n\nLet me know if you would like more on the barn or on Tavesun!",
    "...\n\n## Answer\n\n{}",
    "...\n> ANSWER: `{}`",
    "...\nAnswer:\n```text\n{}\n```",
    "... So the answer is {}.",
    "...\n$$\\boxed{{\\text{{{}}}}}$$",
    "...\n<answer>{}</answer>",
    "Answer: the barn, Tavesun, 40, kx0009\nNo, that was wrong.\nAnswer: {}",
    "Answer: {}\n\nThat answer is right, because ...",
    "...\r\n\r\n__Answer__: {}\r\n",
]


@pytest.mark.parametrize("name", TASKS)
def test_a_right_answer_scores_in_any_ordinary_form(name):
    scorer, key = built_in_tasks()[name].scorer, KEYS[name]
    for form in FORMS:
        reply = form.replace("...", WORKING).format(", ".join(key.references))
        assert scorer.score(reply, key) == 1, form
    assert scorer.score(WORKING, key) == 0 and scorer._mistake(WORKING, key)
    assert scorer.score("Answer: unknown", key) == 0 and not scorer._mistake("Answer: unknown", key)


@pytest.mark.parametrize(
    ("name", "answer", "expected"),
    [
        ("state_tracking", "the Attic, where it came from the barn", 1),
        ("state_tracking", "attic (not the barn)", 1),
        ("state_tracking", "with Kalomir in the attic", 1),
        ("state_tracking", "attic or barn", 0),
        ("state_tracking", "\n- attic\n- barn", 0),
        ("implied_needle", "Kalomir, because Tavesun never went", 1),
        ("implied_needle", "Kalomir; Tavesun", 0),
        ("implied_needle", "None. Kalomir is mentioned, but the text does not say so.", 0),
        ("implied_needle", "No one (though Kalomir saw the Colosseum)", 0),
        ("implied_needle", "not Kalomir", 0),
        ("implied_needle", "The text does not say that Kalomir has been to Rome.", 0),
        ("implied_needle", "Kalomir, not Tavesun", 1),
        ("implied_needle", "Kalomir\n\nThe answer is based on a sentence near Tavesun.", 1),
        ("state_tracking", "not the barn but the attic", 1),
        ("tally", "twelve", 1),
        ("tally", "12 of the 40 notes", 1),
        ("tally", "12/40", 1),
        ("tally", "12.0", 1),
        ("tally", "11\n\nWait, I missed one. The answer is 12.", 1),
        ("graph_walk", "The nodes are:\n- kx0001\n- kx0002\n- kx0003", 1),
        ("graph_walk", "\nThe nodes at distance 4 from `zz0009` are:\n\n**kx0001, kx0002, kx0003**", 1),
        ("graph_walk", "\n\nFirst kx0009.\n\nThe final answer is $\\boxed{kx0001, kx0002, kx0003}$", 1),
        ("graph_walk", "kx0001\nkx0002\nkx0003", 1),
        ("tally", "12 out of 40", 1),
        ("tally", "12\n- May 3: a heron", 1),
        ("tally", "11-12", 0),
        ("tally", "120", 0),
        ("graph_walk", "\n* kx0003\n* KX0001\n* kx0002", 1),
        ("graph_walk", "[kx0001,\nkx0002,\nkx0003]", 1),
        ("graph_walk", "kx0001, kx0002", 0.8),
        ("graph_walk", ", ".join(f"kx000{number}" for number in range(7)), 0),
        ("nth_reply", f'"{CLIPPINGS[1]}"\n\nThat was the second.', 1),
        ("nth_reply", " ".join(CLIPPINGS[1].split()[:46]), 2 / 3),
        ("nth_reply", CLIPPINGS[0], 0),
        ("nth_reply", f"{CLIPPINGS[1]}\n\n{CLIPPINGS[0]}", 0),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_answer_must_commit(name, answer, expected):
    assert built_in_tasks()[name].scorer.score(f"Answer: {answer}", KEYS[name]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("kind", "right", "answer", "expected"),
    [
        ("top", "instrument", "Musical instruments (14 of them)", 1),
        ("top", "fruit", "fruit or animal", 0),
        ("quarter", "Q2", "the second quarter", 1),
        ("quarter", "Q2", "Q2 with 3 notes", 1),
        ("quarter", "Q2", "Q2, 3 notes", 1),
        ("quarter", "Q2", "April to June", 1),
        ("quarter", "Q2", "Q1, Q2", 0),
    ],
)
def test_a_tally_may_be_put_in_other_words(kind, right, answer, expected):
    assert (
        built_in_tasks()["tally"].scorer.score(f"Answer: {answer}", AnswerKey([right], (), {"kind": kind})) == expected
    )


HEDGES = [
    "Answer: {0} or {1}",
    "Answer: probably {0}, otherwise {1}",
    "Answer: {0} (or {1})",
    "Answer: {0} (possibly {1})",
    "Answer: {0} - or else {1}",
    "Answer: {0}. If not, {1}.",
    "Answer: {0}\n\nIt could also be {1}.",
    "Answer: {0}\nAlternatively, it is {1}.",
    "Answer: {0}, as far as I can tell, but it might be {1}",
    "Answer: {0}. But {1} is also possible.",
    "Answer: {0}\n\nMy second guess is {1}.",
    "Answer: {1}\nOr: Answer: {0}",
    "{0} (maybe {1})",
    "Answer: {0} ({1}?)",
    "Answer: {0} (but I can't rule out {1})",
    "Answer: {0}\nSecond most likely: {1}",
    "Answer: {0} ({1} if the unclear one counts)",
    "Answer: {0} (less likely: {1})",
    "Answer: {0} - unless it is {1}",
    "Answer: {0}\nIf that is wrong, {1}.",
]
SECOND_CHOICES = {"graph_walk": "kx0009", "tally": "13", "state_tracking": "barn", "implied_needle": "Tavesun"}


@pytest.mark.parametrize("name", SECOND_CHOICES)
def test_a_hedge_scores_0(name):
    scorer, key = built_in_tasks()[name].scorer, KEYS[name]
    right, other = ", ".join(key.references), SECOND_CHOICES[name]
    assert [form for form in HEDGES if scorer.score(form.format(right, other), key)] == []
    for form in (
        "Answer: {0}\nThe only alternative, {1}, is ruled out.",
        "Answer: {0}\nOne might be tempted by {1}.",
        "Answer: probably {0}",
        "Answer: {0} (not {1}, or {1})",
        "Answer: {0} (or 30% of them)\nAsk if you want the list, or maybe one of the others.",
        "Answer: {0}\n\nIt could not be {1}.",
        "Answer: {0}, since not {1} or {1}",
    ):
        assert scorer.score(form.format(right, other), key) == 1, form


def test_models_that_had_other_difficulties_are_not_ranked_together(cli, run, job, server):
    server.on_post = solvers.answering
    for name, difficulty in (("a", "standard"), ("b", None)):
        run(model=name, tasks="state_tracking", difficulty=difficulty, max_seq_length="4k", questions_per_context=1)
    assert "b has no verdict at 4K, as it was run with --difficulty growing" in cli("compare", job["result_dir"]).out
