"""The suite documents, from the command to the verdict."""

import json
import re

import pytest
import yaml

import ruler
from tests.support import hard_reader, office, toy_tokenizers
from tests.support.recount import check_lengths
from tests.support.results import replies, scores
from tests.support.server import completion

FACTS = office.facts(240)


def write_questions(path, facts):
    lines = ["Question;Ground Truth", *(f"{question};{answer}" for question, answer, _ in facts)]
    path.write_text("\r\n".join(lines), encoding="utf-8-sig")
    return path


@pytest.fixture
def own(job, server, tmp_path):
    """The flags of a small run over a folder of about 30,000 tokens."""
    (tmp_path / "docs").mkdir()
    for number in range(8):
        (tmp_path / f"docs/part {number}.md").write_text("\n\n".join(text for _, _, text in FACTS[number::8]))
    server.on_post = lambda request: office.reading(request.prompt)
    flags = {"documents": tmp_path / "docs", "questions": write_questions(tmp_path / "q.csv", FACTS[:60])}
    job.update(flags, max_seq_length="4k,8k", num_samples=60, chunk_size=128, repeats=1, no_judge=True)
    del job["tasks"]
    return job


@pytest.fixture
def fading(server, tokenizer):
    def start(cliff, known=()):
        count = toy_tokenizers.counter(tokenizer)

        def answer(request):
            by_heart = [answer for question, answer, _ in known if question in request.prompt]
            return by_heart[0] if by_heart else "?" if count(request.prompt) > cliff else office.reading(request.prompt)

        server.on_post = answer

    return start


def settings_of(flags, **changes):
    return ruler.Settings(**{name: value for name, value in flags.items() if name != "no_judge"} | changes, judge=False)


def verdict(cli, folder, **flags):
    return json.loads(cli("report", folder().parent.parent, format="json", **flags).out)["models"][0]["suites"][
        "documents"
    ]


def test_six_formats_and_a_spreadsheets_questions_give_the_length_at_which_a_model_fades(
    run, own, fading, server, tmp_path
):
    fading(10_000)
    documents = office.write_six_formats(tmp_path / "office", [text for _, _, text in FACTS])
    ran = run("search", documents=documents, max_seq_length=None, claimed="128k")
    assert ran.code == 0 and "effective length (documents): 8192" in ran.out and "below 16384" in ran.out, ran.text
    assert "Read 6 files" in ran.err and "60 of the 60 questions can be asked" in ran.err and "warning" not in ran.err
    assert re.search(r"Context budget: 8K tokens, or about \d\d passages", ran.out)
    ours = set(
        re.findall(r"[a-z]+", " ".join(text for _, _, text in FACTS).lower() + " ".join(map(str, documents.iterdir())))
    )
    contexts = " ".join(request.prompt.partition("\n")[2].rpartition("Question: ")[0] for request in server.posts)
    # Slides, sheets and columns have names.
    assert set(re.findall(r"[a-z]+", contexts.lower())) - ours == {"slide", "sheet", "remark", "number"} - ours


def test_prompts_fill_their_length_with_what_a_retriever_returns(run, own, server, folder, tokenizer, tmp_path):
    (tmp_path / "system.txt").write_text("Be brief. " * 100)
    assert run(system_prompt=tmp_path / "system.txt").code == 0
    assert scores(folder(4096)) == {"document_questions": 100, "closed_book": 0}
    assert scores(folder(8192)) == {"document_questions": 100} and len(server.posts) == 180
    assert all(
        request.body["messages"][0] == {"role": "system", "content": "Be brief. " * 99 + "Be brief."}
        for request in server.posts
    )
    check_lengths([request for request in server.posts[:110] if "===" in request.prompt], 4096, tokenizer)
    check_lengths(server.posts[130:], 8192, tokenizer)
    short, long = ({r["query"]: r for r in replies(folder(n)) if r["task"] != "closed_book"} for n in (4096, 8192))
    depths = [short[query]["depths"][0] for query in short]
    assert short.keys() == long.keys() and min(depths) < 0.1 and max(depths) > 0.9
    assert all(abs(short[query]["depths"][0] - long[query]["depths"][0]) < 0.1 for query in short)

    def on_subject(posts):
        asked = [(re.findall(r"does the (\w+)", each.prompt)[0], each.prompt.split("=== part")[1:]) for each in posts]
        return sum(subject in text for subject, texts in asked for text in texts) / sum(len(t) for _, t in asked)

    assert run(distractors="random", run_name="random", max_seq_length="4k").code == 0
    assert on_subject(server.posts[:60]) > 0.9 and on_subject(server.posts[180:]) < 0.3


def test_what_the_model_knows_anyway_raises_the_bar(cli, run, own, fading, folder):
    fading(5000, known=FACTS[:30])
    ran = run()
    assert "answers 30 of 60 questions anyway" in ran.out and "The questions that break first, 5 of 30" in ran.out
    found = verdict(cli, folder)
    assert (found["chance"], found["threshold"], found["effective_length"], found["cliff"]) == (50, 92.5, 4096, 8192)
    assert found["lengths"][0]["tasks"]["document_questions"]["measures"]["retrieved"] == 1
    page = cli("report", folder().parent.parent, format="html").out
    assert "depth of the evidence" in page and "Context budget: 4K tokens" in page


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_model_that_needs_no_documents_gets_no_verdict(run, own, fading, command):
    fading(10**6, known=FACTS)
    assert "not clearly above chance" in run(command).text


def test_lengths_are_compared_question_by_question(cli, run, own, server, folder, tmp_path):
    hard = {question for question, _, _ in FACTS[::2]}
    server.on_post = lambda r: "?" if any(question in r.prompt for question in hard) else office.reading(r.prompt)
    run(
        questions=write_questions(tmp_path / "all.csv", FACTS),
        num_samples=500,
        max_seq_length="1k,2k",
        baseline_length="1k",
    )
    length = verdict(cli, folder, baseline_length="1k")["lengths"][1]
    assert (length["average"], length["passes"], length["too_close"]) == (50, True, False)
    assert length["tasks"]["document_questions"]["samples"] == 240


@pytest.mark.parametrize("command", ["run", "search"])
def test_a_length_that_the_documents_cannot_fill_is_not_tested(cli, run, own, server, folder, command):
    ran = run(command, max_seq_length="4k,16k,128k")
    assert ran.code == 0 and "a lower bound: 131072 is not testable" in ran.out and "fills only" in ran.out, ran.text
    assert all(len(serials := re.findall(r"SN\d+", each.prompt)) == len(set(serials)) for each in server.posts)
    sent = len(server.posts)
    assert run(command, max_seq_length="4k,16k,128k").code == 0 and len(server.posts) == sent


def test_documents_that_cannot_fill_the_baseline_say_what_to_do(run, own, server, tmp_path):
    ran = run("search", documents=tmp_path / "docs/part 0.md", max_seq_length="8k,16k", baseline_length="8k")
    assert (
        ran.code == 1 and "is not testable" in ran.err and "shorter --baseline_length" in ran.err and not server.posts
    )


def test_a_folder_alone_gives_a_verdict_from_planted_facts(run, own, server, folder):
    def answer(request):
        planted = ". ".join(line for line in request.prompt.split("\n") if line.startswith("Project"))
        found = hard_reader.read(f"Document:\n{planted}\n\nQuestion: {request.prompt.rpartition('Question: ')[2]}")
        return found if request.prompt.count("=== part") < 25 else "?"

    server.on_post = answer
    ran = run("search", questions=None, num_samples=200)
    assert ran.code == 0 and "effective length (documents): 4096" in ran.out and "planted_facts" in ran.out, ran.text
    assert "to 4K tokens, which is only an upper limit." in ran.out and "Context budget" not in ran.out


def test_it_shares_a_folder_with_ruler_and_resumes_and_shards(cli, run, own, paste, server, folder, tmp_path):
    assert [run(shard=f"{n}/2", num_samples=6, max_seq_length="4k").code for n in range(2)] == [0, 0]
    assert cli("merge", tmp_path / "results").code == 0 and len(server.posts) == 12
    assert run(num_samples=6, max_seq_length="8k").code == 0 and len(server.posts) == 18  # the control is asked once
    assert (
        run(
            documents=None,
            questions=None,
            chunk_size=None,
            repeats=None,
            tasks="vt",
            num_samples=1,
            max_seq_length="4k",
            no_anchor_gate=True,
        ).code
        == 0
    )
    assert "Nothing was sent" in run(num_samples=6, no_save_prompts=True).out
    assert "rebuilt" not in cli("show", folder(8192), "document_questions", 0).out
    assert cli("report", tmp_path / "results", suite="documents", min_effective="4k").code == 0
    (tmp_path / "docs/new.md").write_text("More text.")
    ran = run(num_samples=6)
    assert ran.code == 2 and "--documents: " in ran.err


def test_the_command_that_measures_a_missing_baseline_works(run, own, paste):
    command = re.search(r"To measure the baseline: (.*)", run(max_seq_length="8k", num_samples=30).out)[1]
    assert "effective length (documents): 8192" in paste(command).out


def test_an_unsaved_prompt_is_built_again_and_generate_writes_both_tasks(cli, run, own, folder):
    run(no_save_prompts=True, num_samples=2)
    assert "rebuilt; its hash matches" in cli("show", folder(8192), "document_questions", 1).out
    ran = run("generate", max_seq_length="4k,1m", num_samples=2)
    assert "Length 1048576 is left out" in ran.err and len(list(folder(4096).glob("data/*/validation.jsonl"))) == 2


def test_a_config_file_compares_models_on_the_documents(cli, own, tmp_path):
    usual = {name: str(value) for name, value in own.items()} | {
        "documents": "docs",
        "questions": "q.csv",
        "no_judge": True,
    }
    (tmp_path / "vendors.yaml").write_text(yaml.safe_dump(usual | {"models": [{"model": "a"}, {"model": "b"}]}))
    ran = cli("search", config=tmp_path / "vendors.yaml")
    assert ran.code == 0 and "a and b are tied" in ran.out and ran.err.count("Read 8 files") == 1, ran.text


def test_it_works_with_no_tokenizer(run, own, server, tokenizer):
    count = toy_tokenizers.counter(tokenizer)
    server.on_post = lambda r: completion(r, office.reading(r.prompt), prompt_tokens=count(r.prompt) + 9)
    ran = run(tokenizer_path=None, num_samples=30)
    assert ran.code == 0 and "effective length (documents): 8192" in ran.out and "warning" not in ran.err, ran.text


def test_a_scorer_of_ones_own_scores_every_length_and_stays(cli, own, server, folder):
    def by_digits(answer, key):
        return float(key.references[0] in answer and "serial" in key.metadata["question"]) / 2

    settings = settings_of(own, num_samples=4)
    ruler.run(settings)
    report = ruler.run(settings_of(own, num_samples=4, max_seq_length="4k"), scorer=by_digits)
    assert [each["document_questions"] for each in report.scores.values()] == [50, 50] and len(server.posts) == 12
    assert ruler.score(folder().parent.parent).scores == report.scores
    with pytest.raises(ruler.UsageError, match="scorer: your own"):
        ruler.run(settings)
    with pytest.raises(ruler.UsageError, match="keeps its own scores"):
        ruler.run(ruler.Settings(url=server.url, model="a"), scorer=by_digits)


def test_a_change_deep_inside_a_scorer_scores_the_replies_again(own):
    settings = settings_of(own, num_samples=2, max_seq_length="4k")
    scorers = (lambda a, k: any(r in a for r in k.references)), (lambda a, k: any(r not in a for r in k.references))
    assert [ruler.run(settings, scorer=each).scores[4096]["document_questions"] for each in scorers] == [100, 0]


def test_a_reply_outlives_its_scorers_exception(own, server, folder):
    judge_is_up = []

    def judge(answer, key):
        return judge_is_up[0] * (key.references[0] in answer)

    settings = settings_of(own, num_samples=1, max_seq_length="4k")
    with pytest.raises(IndexError):
        ruler.run(settings, scorer=judge)
    assert server.posts and ruler.report(folder(4096)).scores == {4096: {}}
    judge_is_up.append(1)
    assert ruler.run(settings, scorer=judge).scores[4096]["document_questions"] == 100 and len(server.posts) == 2


def test_a_folder_keeps_its_questions_and_a_comparison_names_the_flag_that_differs(cli, run, own, job):
    own.update(num_samples=2, max_seq_length="4k")
    assert run().code == run(distractors="random", run_name="easy").code == 0
    ran = run(questions=None)
    assert ran.code == 2 and re.search(r"--questions: .*q.csv \(sha256 \w+\) there, not set now", ran.err)
    assert "Differs in distractors: bm25 for acme/small; random for easy." in cli("compare", job["result_dir"]).out


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"documents": None}, "--documents is missing"),
        ({"documents": "nowhere"}, "no file or folder"),
        ({"suite": "hard"}, "is for the suite documents"),
        ({"tasks": "vt"}, "belongs to the suite ruler"),
        ({"max_seq_length": 300}, "is too small"),
    ],
)
def test_a_wrong_flag_is_refused_before_any_request(run, own, server, changes, words):
    ran = run(**changes)
    assert ran.code == 2 and words in ran.err and not server.posts, ran.text
