"""What a documents budget measures: the answer stands only in the evidence, and the question is the unit."""

import json
import re
import zlib
from collections import defaultdict

import numpy as np
import pytest

from ruler.analyse.sheet_test import chance_of_no_gain
from tests.support import office, toy_tokenizers
from tests.support.cases import slow
from tests.support.results import replies, scores
from tests.support.server import completion, with_fields
from tests.support.simulated_sheets import draw, simulate_run, simulate_search
from tests.test_documents import FACTS, verdict, write_questions


@pytest.fixture
def own(job, server, tmp_path):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/all.md").write_text("\n\n".join(text for _, _, text in FACTS[:120]))
    server.on_post = lambda request: office.reading(request.prompt)
    flags = {"documents": tmp_path / "docs", "questions": write_questions(tmp_path / "q.csv", FACTS[:20])}
    job.update(flags, tasks=None, num_samples=None, chunk_size=64, no_judge=True, no_save_prompts=True)
    job.update(max_seq_length="1k-4k", baseline_length="1k")
    return job


def test_other_passages_with_the_answer_and_a_copy_of_the_sheet_do_not_lengthen_the_budget(run, own, server, tmp_path):
    for number in range(5):
        echoes = (f"Note {number}: as is known, {text}" for _, _, text in FACTS[:20])
        (tmp_path / f"docs/notes {number}.md").write_text("\n\n".join(echoes))
    write_questions(tmp_path / "docs/backup.csv", FACTS[:20])
    answers = {question: answer for question, answer, _ in FACTS}

    def only_the_end(request):
        answer = answers[re.search(r"Question: (.*)", request.prompt)[1]]
        return answer if answer in request.prompt[-2300:] else "It is not known."

    server.on_post = only_the_end
    ran = run("search", repeats=3)
    assert "Left out backup.csv: a copy of the questions." in ran.err
    assert "acme/small has a context budget of 1K tokens on your documents." in ran.out, ran.text
    prompts = [each.prompt for each in server.posts if "===" in each.prompt]
    assert all(each.count(answers[re.search(r"Question: (.*)", each)[1]]) == 1 for each in prompts)
    assert not any("backup.csv" in each for each in prompts)


def test_an_answer_in_another_spelling_is_kept_out_too(run, own, server, tmp_path):
    texts = [
        "Parental leave is 16 weeks.",
        "Parental leave lasts sixteen weeks.",
        "The parental leave fund has $1.2 billion.",
    ]
    texts += ["Parental leave fund, in millions: 1,200", "Parental leave began on 3 March 2024.", "Leave: 2024-03-03"]
    texts += ["The leave fund owes $5,466 million.", "What the leave fund owes, in thousands: 5,466,312"]
    for number, text in enumerate(texts):
        (tmp_path / f"docs/{number}.md").write_text(text)
    rows = ["How long is parental leave?,16 weeks,0.md", "What has the leave fund?,$1.2 billion,2.md"]
    rows += ["When did parental leave begin?,3 March 2024,4.md", "What does the leave fund owe?,$5466 million,6.md"]
    (tmp_path / "q.csv").write_text("\n".join(["question,answer,file", *rows]))
    assert run(max_seq_length="1k", repeats=1).code == 0
    for place, row in enumerate(rows):
        (prompt,) = (
            each.prompt for each in server.posts if row.partition(",")[0] in each.prompt and "===" in each.prompt
        )
        assert [text in prompt for text in texts] == [number != 2 * place + 1 for number in range(8)]


def test_an_answer_that_is_put_in_other_words_is_kept_out(run, own, server, tmp_path):
    rows = [
        ("How much annual leave is there?", "11 days", "Annual leave: 11 days.", "Leave is 11 working days."),
        ("When is the freeze?", "18 December", "The freeze is on 18 December.", "Freeze: Dec 18th."),
        ("How long is probation?", "6 months", "Probation lasts 6 months.", "A six-month probation."),
        ("What is the mileage rate?", "45p per mile", "Mileage is 45p per mile.", "Mileage: £0.45 a mile."),
        ("What are core hours?", "10am-4pm", "Core hours are 10am-4pm.", "Core hours: 10:00 to 16:00."),
        ("Which are office days?", "Monday and Friday", "Office: Monday and Friday.", "Office: Fridays, Mondays."),
        ("Can I expense alcohol?", "No", "Alcohol is never an expense.", "Do not expense any alcohol."),
    ]
    for number, (_, _, evidence, echo) in enumerate(rows):
        (tmp_path / f"docs/policy {number}.md").write_text(evidence)
        (tmp_path / f"docs/faq {number}.md").write_text(echo)
    sheet = [{"question": question, "answer": answer, "evidence": quote} for question, answer, quote, _ in rows]
    (tmp_path / "q.json").write_text(json.dumps(sheet))
    run(questions=tmp_path / "q.json", max_seq_length="1k", repeats=1)
    for question, _, evidence, echo in rows:
        (prompt,) = (each.prompt for each in server.posts if question in each.prompt and "===" in each.prompt)
        assert evidence in prompt and echo not in prompt, question


def test_a_yes_or_no_gets_its_passage_of_a_long_file_and_a_column_can_be_ignored(run, own, server, tmp_path):
    with (tmp_path / "docs/all.md").open("a") as file:
        file.write("\n\nAlcohol is never an expense.")
    (tmp_path / "q.csv").write_text("question,answer,source\nCan I expense alcohol?,No,all.md p.3")
    run(max_seq_length="1k", repeats=1)
    assert any("Alcohol is never" in each.prompt for each in server.posts)
    (tmp_path / "q.csv").write_text(f"question,answer,source\n{FACTS[0][0]},{FACTS[0][1]},Slack")
    assert "--evidence_column none" in run(run_name="b").err
    assert "1 of the 1 questions can be asked" in run(run_name="b", evidence_column="none", dry_run=True).err


@pytest.mark.parametrize("command", ["run", "search"])
def test_twenty_questions_are_asked_five_times_and_give_a_perfect_model_its_budget(
    cli, run, own, server, folder, command
):
    ran = run(command, max_seq_length="1k,2k")
    assert "has a context budget of at least 2K tokens on your documents." in ran.out and len(server.posts) == 220, (
        ran.text
    )
    depths, contexts = defaultdict(list), defaultdict(set)
    for row in replies(folder(2048)):
        depths[row["index"]] += row["depths"]
    for request in (each for each in server.posts if len(each.prompt) > 3300):
        contexts[request.prompt.rpartition("Question")[2]].add(frozenset(re.findall(r"SN\d+", request.prompt)))
    assert all(max(each) - min(each) > 0.7 for each in depths.values())
    assert len(contexts) == 20 and all(len(each) > 2 for each in contexts.values())
    assert verdict(cli, folder, baseline_length="1k")["lengths"][1]["tasks"]["document_questions"]["samples"] == 20
    assert cli("report", folder().parent.parent, min_effective="2k", baseline_length="1k").code == 0
    assert run("search", need="2k", max_seq_length="1k").code == 0 and len(server.posts) == 220


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_small_sheet_gives_a_range_and_how_many_more_questions_would_narrow_it(
    cli, run, own, server, folder, tokenizer, command
):
    count = toy_tokenizers.counter(tokenizer)

    def fading(request):
        size = count(request.prompt)
        is_lost = size > 2048 or (size > 1024 and FACTS[0][0] in request.prompt)
        return "It is not known." if is_lost else office.reading(request.prompt)

    server.on_post = fading
    ran = run(command, repeats=1)
    headline, _, sure = ran.out.splitlines()[-3:]
    assert (
        headline == "acme/small has a context budget of at least 1K tokens on your documents, and it may be up to 2K."
    )
    assert 10 <= int(re.search(r"at 2K \(about (\d+) more questions than these 20", sure)[1]) <= 60
    assert "effective length (documents): 1024" in ran.out
    assert cli("report", folder().parent.parent, min_effective="2k", baseline_length="1k").code == 4


def test_a_fixed_bar_must_be_shown_to_be_reached_too(run, own, server):
    server.on_post = lambda r: office.reading(r.prompt) if zlib.crc32(r.prompt.encode()) % 10 else "?"
    ran = run(threshold=85, baseline_length=None, max_seq_length="1k", repeats=2)
    assert "effective length (documents): n/a (1024 is too close to call" in ran.out, ran.text


def test_wordings_take_turns_and_count_as_one(cli, run, own, server, folder, tmp_path):
    forms = ["{}", "Tell me: {}", "Quick one. {}", "{} Be brief.", "For the audit: {}"]
    rows = [(form.format(question), answer, "") for form in forms for question, answer, _ in FACTS[:4]]
    run(questions=write_questions(tmp_path / "q.csv", rows), max_seq_length="1k")
    assert {row["query"] for row in replies(folder()) if row["depths"]} == {question for question, _, _ in rows}
    assert verdict(cli, folder, baseline_length="1k")["lengths"][0]["tasks"]["document_questions"]["samples"] == 4


@pytest.mark.parametrize(
    "declining",
    [
        lambda r: "I cannot answer that without the documents.",
        lambda r: with_fields(completion(r, ""), usage={"prompt_tokens": 40, "completion_tokens": 1}),
        lambda r: with_fields(completion(r, ""), usage={"prompt_tokens": 40, "completion_tokens": 0}),
        lambda r: completion(r, "", "content_filter"),
        lambda r: with_fields(
            completion(r, ""), choices=[{"message": {"content": None, "refusal": "No."}, "finish_reason": "stop"}]
        ),
    ],
)
def test_a_model_that_declines_with_no_documents_scores_0_there(run, own, server, folder, declining):
    server.on_post = lambda r: office.reading(r.prompt) if "===" in r.prompt else declining(r)
    ran = run(repeats=1, max_seq_length="1k,2k")
    assert ran.code == 0 and scores(folder())["closed_book"] == 0 and "budget of at least 2K" in ran.out, ran.text


def test_the_tests_chance_is_that_of_random_weights():
    gains = [0.15, 0.15, 0.4, -0.05, 0, 0.15, -0.3, 0.6, -0.85]
    weights = np.random.default_rng(0).dirichlet(np.ones(len(gains)), 200_000)
    assert chance_of_no_gain(gains) == pytest.approx(np.mean(weights @ gains <= 0), abs=0.005)
    assert chance_of_no_gain([0.15] * 20 + [-0.85]) == pytest.approx(0.85**20)


@pytest.mark.parametrize("simulate", [simulate_run, simulate_search])
@pytest.mark.parametrize(("questions", "by_question"), [(20, True), slow(50, True), slow(30, False)])
def test_a_budget_is_seldom_too_long(simulate, questions, by_question):
    kept = [0.84] * 4
    found = [simulate(kept, *draw(kept, questions, 5, by_question, seed, start=1, known=0)) for seed in range(300)]
    assert sum(each.low > each.truth for each in found) <= 15 and all(each.low for each in found)


def test_a_gate_does_not_pass_what_a_less_sure_search_left_open(cli, run, own, folder, tmp_path):
    run("search", questions=write_questions(tmp_path / "q.csv", FACTS[:12]), repeats=1, confidence=0.9)
    assert cli("report", folder().parent.parent, min_effective="2k", baseline_length="1k").code == 4


def test_a_comparison_on_a_small_sheet_says_where_the_models_differ(cli, run, own, server, tmp_path):
    own.update(questions=write_questions(tmp_path / "q.csv", FACTS[:14]), repeats=1)
    run(model="big", price="1,4")
    server.on_post = lambda request: office.reading(request.prompt) if len(request.prompt) < 6000 else "Not known."
    run(model="small", price="0.1,0.4")
    out = cli("compare", own["result_dir"], baseline_length="1k").out
    assert "big makes good use of at least 1K tokens" in out and "does better than small at other lengths" in out
    assert "more questions than these 14" in out.splitlines()[-1]
