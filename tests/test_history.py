"""Random sequences of commands on one folder. After each, the report must follow from what the server really said."""

import json
import random
import shutil
import threading
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

import pytest

import ruler
from tests.conftest import as_flags
from tests.support.cases import histories
from tests.support.forks import forked
from tests.support.official import BAR
from tests.support.reader import read
from tests.support.results import rows
from tests.support.server import DROP

TASKS, LENGTHS, MOST_SAMPLES, STEPS = ["niah_single_1", "niah_multikey_2", "niah_multivalue"], [512, 640, 768], 16, 16
SEEDS = histories(3, 8)


@dataclass
class Given:
    """A reply, as the server knows it."""

    sample: tuple  # length, task, index
    is_right: bool
    temperature: float
    to_shard: bool
    withdrawn: bool = False


def samples_by_prompt(tokenizer, folder):
    scope = {"tasks": TASKS, "max_seq_length": LENGTHS, "num_samples": MOST_SAMPLES}
    model = ruler.generate(ruler.Settings(tokenizer_path=tokenizer, result_dir=folder, **scope))
    return {
        row["input"] + row["answer_prefix"]: (length, task, row["index"])
        for length in LENGTHS
        for task in TASKS
        for row in rows(model / f"synthetic/{length}/data/{task}/validation.jsonl")
    }


@pytest.fixture(scope="module")
def samples(tokenizer, tmp_path_factory):
    return samples_by_prompt(tokenizer, tmp_path_factory.mktemp("all"))


class History:
    def __init__(self, seed, samples, cli, job, server):
        self.rng, self.samples, self.cli = random.Random(seed), samples, cli
        self.job, self.model = job | {"threads": 1, "no_anchor_gate": True}, job["result_dir"] / job["model"]
        self.given = []
        self.counted = {}  # for each sample, the reply that a report last counted
        self.least = Counter()  # for each length and task, the samples of the largest run that finished
        self.searches, self.steps = [], []
        self.skill, self.to_shard, self.until_kill, self.may_ask_again = {}, False, None, False
        self.asked_twice, self.hung = [], threading.Event()
        server.on_post = self.answer

    def answer(self, request):
        if self.until_kill is not None:
            if not self.until_kill:
                self.hung.set()
                self.killed.wait(60)
                return DROP
            self.until_kill -= 1
        sample = self.samples[request.prompt]
        earlier = [each for each in self.given if each.sample == sample and not (each.withdrawn or each.to_shard)]
        if earlier and not (self.to_shard or self.may_ask_again):
            self.asked_twice.append(sample)
        for each in earlier if not self.to_shard else ():
            each.withdrawn = True
        is_right = random.Random(f"{sample} {len(self.steps)}").random() < self.skill[sample[:2]]
        self.given.append(Given(sample, is_right, request.body["temperature"], self.to_shard))
        return f"{read(request.prompt) if is_right else 'unsure'} #{len(self.given) - 1}"

    def some(self, choices):
        return sorted(self.rng.sample(choices, self.rng.randint(1, len(choices))))

    def flags(self):
        return self.job | {
            "tasks": ",".join(self.some(TASKS)),
            "max_seq_length": ",".join(map(str, self.some(LENGTHS))),
            "num_samples": self.rng.choice([2, 3, 6, MOST_SAMPLES]),
            "temperature": self.rng.choice([0] * 12 + [1]),
            "no_save_prompts": self.rng.choice([True, None]),
        }

    def execute(self, command, flags):
        """The exit code, or None after a kill."""
        self.steps.append((command, {name: flags[name] for name in flags if self.job.get(name) != flags[name]}))
        if self.rng.random() > 0.12:
            self.until_kill = None
            ran = self.cli(command, **flags)
            assert ran.code in (0, 2), ran.err
            return ran.code
        self.until_kill, self.killed = self.rng.randrange(12), threading.Event()
        self.steps.append(f"killed after {self.until_kill}")
        self.hung.clear()
        with forked(command, *as_flags(flags)) as process:
            while process.is_alive() and not self.hung.wait(0.01):
                pass
        self.killed.set()
        return None if self.hung.is_set() else process.exitcode

    @staticmethod
    def pairs(flags):
        return [
            (int(length), task) for length in flags["max_seq_length"].split(",") for task in flags["tasks"].split(",")
        ]

    def run(self):
        flags = self.flags()
        if self.execute("run", flags) == 0:
            self.least |= Counter(dict.fromkeys(self.pairs(flags), flags["num_samples"]))

    def search(self):
        flags = self.flags() | {"threshold": self.rng.choice([None, 30, 50]), "num_samples": MOST_SAMPLES}
        self.searches.append((flags["threshold"] or BAR, set(flags["tasks"].split(","))))
        self.execute("search", flags)

    def redo(self):
        flags = self.flags() | {"redo": "all"}
        preview = self.cli("run", **flags, dry_run=True)
        if preview.code:
            return
        # What an interrupted redo has already asked again stays, and the server's side cannot tell which that is.
        self.may_ask_again, pairs = "Going on with the redo" in preview.err, self.pairs(flags)
        held = [each for each in self.given if each.sample[:2] in pairs and not (each.to_shard or each.withdrawn)]
        withdrawn = [] if self.may_ask_again else held
        for each in withdrawn:
            each.withdrawn = True
        self.forget(pairs)
        replies_before = len(self.given)
        if self.execute("run", flags) == 0:
            self.least |= Counter(dict.fromkeys(pairs, flags["num_samples"]))
        for each in withdrawn if len(self.given) == replies_before else ():
            each.withdrawn = False  # a redo that got no reply changes nothing
        if self.may_ask_again:
            self.drop_what_left_the_folder(pairs)
        self.may_ask_again = False

    def shard(self):
        if self.rng.random() < 0.5:
            shutil.rmtree(self.model / "shards", ignore_errors=True)
        flags, self.to_shard = self.flags(), True
        for number in range(2):
            self.execute("run", flags | {"shard": f"{number}/2"})
        self.to_shard = False
        if self.rng.random() < 0.6:
            self.merge()

    def merge(self):
        replaces = self.rng.choice([True, None])
        self.steps.append(("merge", replaces))
        ran = self.cli("merge", self.model, replace=replaces) if (self.model / "shards").exists() else None
        if ran and "Joined" in ran.err:
            pairs = [(length, task) for length in LENGTHS for task in TASKS if f"synthetic/{length}\n" in ran.err]
            for number in self.in_the_folder():
                self.given[number].to_shard = False
                self.given[number].withdrawn &= not replaces
            if replaces:
                self.forget(pairs)
                self.drop_what_left_the_folder(pairs)

    def score(self):
        self.steps.append("score")
        assert not (self.model / "synthetic").exists() or self.cli("score", self.model).code == 0

    def forget(self, pairs):
        self.counted = {sample: number for sample, number in self.counted.items() if sample[:2] not in pairs}
        self.least = Counter({pair: count for pair, count in self.least.items() if pair not in pairs})

    def in_the_folder(self):
        return {int(text.rpartition("#")[2]) for text in ruler.report(self.model).samples()["answer"]}

    def drop_what_left_the_folder(self, pairs):
        kept = self.in_the_folder()
        for number, each in enumerate(self.given):
            each.withdrawn |= each.sample[:2] in pairs and number not in kept and not each.to_shard

    def check(self):
        assert not self.asked_twice
        if not list(self.model.glob("synthetic/*/manifest.json")):
            return
        report, by_task = ruler.report(self.model), {}
        paid_for = {number for number, each in enumerate(self.given) if not (each.withdrawn or each.to_shard)}
        assert self.in_the_folder() == paid_for
        frame = report.samples()
        for row in frame[frame["counted"].astype(bool)].to_dict("records"):
            number = int(row["answer"].rpartition("#")[2])
            given = self.given[number]
            assert given.sample == (row["length"], row["task"], row["index"])
            assert self.counted.setdefault(given.sample, number) == number
            by_task.setdefault(given.sample[:2], []).append(given)
        assert len({each.temperature for given in by_task.values() for each in given}) <= 1
        assert all(len(by_task.get(pair, ())) >= count for pair, count in self.least.items())

        scores = {length: {} for length in report.scores}
        for (length, task), given in by_task.items():
            assert [each.sample[2] for each in given] == list(range(len(given)))
            scores[length][task] = round(100 * fmean(each.is_right for each in given), 2)
        assert report.scores == scores
        self.check_verdict(json.loads(report.render("json"))["models"][0], scores, by_task)

    def check_verdict(self, verdict, scores, by_task):
        tasks, bar, search = set(verdict["task_set"]), verdict["threshold"], verdict["search"]
        assert len(tasks) == max(map(len, scores.values()), default=0)
        assert bar == BAR or (search and (bar, tasks) in self.searches) or not tasks
        passing = []
        for entry in verdict["lengths"]:
            length = entry["length"]
            assert entry["counted"] == (bool(tasks) and set(scores[length]) == tasks)
            if not entry["counted"]:
                assert entry["passes"] is None
                continue
            average = fmean(scores[length].values())
            assert entry["average"] == pytest.approx(average, abs=1e-3)
            taken = search["lengths"].get(str(length), {}).get("taken", {}) if search else {}
            if entry["passes"] is None:  # a search left it open, or stopped too early for this bar
                is_rough = entry["too_close"] and any(task["stopped_early"] for task in entry["tasks"].values())
                assert set(taken) == tasks or is_rough
            elif entry["passes"] != (average >= bar):  # then it is the search's verdict, on the samples that it took
                assert set(taken) == tasks
                means = (fmean(each.is_right for each in by_task[length, task][: taken[task]]) for task in tasks)
                assert entry["passes"] == (100 * fmean(means) >= bar)
            passing += [length] if entry["passes"] else []
        is_open = any(entry["counted"] and entry["passes"] is None for entry in verdict["lengths"])
        undecided = not passing and (not tasks or is_open or (search and not search["finished"]))
        assert verdict["effective_length"] in ([None, 0] if undecided else [max(passing, default=0)])


@pytest.mark.parametrize("seed", SEEDS)
def test_the_report_follows_from_the_servers_replies_after_any_history(seed, samples, cli, job, server):
    history = History(seed, samples, cli, job, server)
    steps = (
        [history.run] * 3 + [history.search] * 3 + [history.redo, history.shard] * 2 + [history.merge, history.score]
    )
    for _ in range(STEPS):
        history.skill = {(length, task): history.rng.choice([0, 0.7, 1, 1, 1]) for length in LENGTHS for task in TASKS}
        try:
            history.rng.choice(steps)()
            history.check()
        except AssertionError as failure:
            raise AssertionError("\n".join(map(str, history.steps))) from failure
