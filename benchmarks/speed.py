"""Measures the speed figures of docs/architecture.md, on loopback: python -m benchmarks.speed [PART...]

It takes about half an hour on two cores, and needs 10 GB of scratch space.
"""

import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import MODEL, RULER, run_nvidia, timed, use_tiktoken_copy, with_tools, words
from ruler.core.progress import Progress
from ruler.text import corpora, datafiles
from tests.support import office
from tests.support.official import OFFICIAL_TASKS
from tests.support.reader import read
from tests.support.recount import counter_for
from tests.support.results import replies, scores
from tests.support.server import Request, Server, Slots

SAMPLES = 500
TOKENIZERS = {"SmolLM2": (MODEL, "hf"), "cl100k_base": ("cl100k_base", "openai")}


def row(work, measured, beside, target):
    print(f"| {work} | {measured} | {beside} | {target} |", flush=True)


def ruler(*command, **flags):
    return timed([*RULER, *command, *words(**flags)])


def instant():
    return Server(lambda request: "answer", keep_requests=False)


def seconds_to_write(size, path):
    block, started = os.urandom(2**19), time.perf_counter()
    with path.open("wb") as file:
        for _ in range(size // len(block)):
            file.write(block)
    return time.perf_counter() - started


def generation():
    for (label, (name, kind)), target in zip(TOKENIZERS.items(), ("100x on two cores, under 1 GB", "8x"), strict=True):
        with tempfile.TemporaryDirectory() as scratch:
            ours = ruler(
                "generate", tokenizer_path=name, tokenizer_type=kind, max_seq_length="128k", result_dir=scratch
            )
            files, count, floor = list(Path(scratch).rglob("validation.jsonl")), counter_for(name, kind), 0
            for path in files:
                with path.open() as file:
                    prompts = [json.loads(file.readline())["input"] for _ in range(3)]
                started = time.perf_counter()
                for prompt in prompts:
                    count(Request("POST", "", {}, {"prompt": prompt}, 0))
                floor += (time.perf_counter() - started) * SAMPLES / len(prompts)
            size = sum(path.stat().st_size for path in files)
            writing = seconds_to_write(size, Path(scratch) / "plain")
        row(
            f"Generate 13 x 500 at 128K, {label}",
            f"{ours.seconds:.0f} s, {ours.megabytes:.0f} MB: **{floor / ours.seconds:.0f}x**",
            f"Tokenizing once: {floor:,.0f} s. Writing the {size / 1e9:.1f} GB: {writing:.1f} s, "
            f"{ours.seconds / writing:.0f}x less",
            target,
        )


def whole_run():
    with instant() as server, tempfile.TemporaryDirectory() as scratch:
        flags = {
            "url": f"{server.url}/chat/completions",
            "model": "m",
            "tokenizer_path": MODEL,
            "tasks": "all",
            "max_seq_length": 4096,
            "threads": 8,
        }
        # Ours is short enough for a slow minute of the machine to sway it, so it runs before and after theirs.
        ours = [ruler(**flags, result_dir=f"{scratch}/before{number}").seconds for number in range(2)]
        theirs = run_nvidia(**flags, result_dir=f"{scratch}/theirs").seconds
        ours += [ruler(**flags, result_dir=f"{scratch}/after{number}").seconds for number in range(2)]
        assert server.counts["POST"] == 5 * 13 * SAMPLES
    mean = statistics.mean(ours)
    row(
        "A whole run, 13 x 500 at 4K, 8 threads",
        f"{mean:.1f} s ({min(ours):.1f} to {max(ours):.1f}): **{theirs / mean:.1f}x**",
        f"NVIDIA's package: {theirs:.0f} s",
        "12x",
    )


def start_up():
    arrivals, ours, alone = [], [], []
    loading = f"import os, transformers; transformers.AutoTokenizer.from_pretrained({MODEL!r}); os._exit(0)"
    with Server(lambda request: arrivals.append(time.time()) or "answer") as server:
        for _ in range(5):
            with tempfile.TemporaryDirectory() as scratch:
                arrivals.clear()
                flags = {"model": "m", "tokenizer_path": MODEL, "num_samples": 1, "result_dir": scratch}
                started = ruler(url=server.url, **flags).started
            ours.append(arrivals[0] - started)
            alone.append(timed([sys.executable, "-c", loading]).seconds)
    first, floor = statistics.median(ours), statistics.median(alone)
    row(
        "The first request", f"{first:.1f} s: **{first / floor:.2f}x**", f"Loading the tokenizer: {floor:.1f} s", "1.2x"
    )


def busy_slots():
    for slots, samples, median in ((16, 40, 0.7), (256, 250, 1.5)):
        rng, spans = random.Random(0), []

        def slow(request, rng=rng, spans=spans, median=median):
            started = time.time()
            time.sleep(min(8 * median, rng.lognormvariate(0, 0.9) * median))
            spans.append((started, time.time()))
            return "answer"

        with Server(slow, keep_requests=False) as server, tempfile.TemporaryDirectory() as scratch:
            flags = {"max_seq_length": "8k,16k", "num_samples": samples, "threads": slots, "result_dir": scratch}
            ours = ruler(url=server.url, model="m", tokenizer_path=MODEL, **flags)
        first, last_sent = min(start for start, _ in spans), max(start for start, _ in spans)
        shares = [
            sum(min(end, until) - start for start, end in spans) / (slots * (until - first))
            for until in (last_sent, max(end for _, end in spans))
        ]
        row(
            f"{slots} slots, 13 x {samples} at 8K and 16K, replies in {median} s (median) to {8 * median:.0f} s",
            f"**{shares[0]:.1%}** busy; first request after {first - ours.started:.1f} s",
            f"{shares[1]:.1%} with the wait for the last replies",
            "95%",
        )


def tuned_threads():
    for slots, samples, median in ((1, 10, 0.2), (16, 120, 0.5), (128, 500, 2.0)):
        rates, latencies = {}, {}
        for threads in (slots, 2 * slots, "auto"):
            rng = random.Random(0)
            engine = Slots(slots, lambda request, rng=rng, median=median: median * rng.lognormvariate(0, 0.4))
            with Server(engine, keep_requests=False) as server, tempfile.TemporaryDirectory() as scratch:
                flags = {"max_seq_length": "4k", "num_samples": samples, "threads": threads, "result_dir": scratch}
                ruler(url=server.url, model="m", tokenizer_path=MODEL, timeout=40 * median, **flags)
            assert len(engine.spans) == 13 * samples  # a time-out would add a request
            rates[threads] = len(engine.spans) / (engine.spans[-1][1] - min(engine.spans)[0])
            latencies[threads] = statistics.median(end - start for start, end in engine.spans)
        best = max(rates[slots], rates[2 * slots])
        row(
            f"`--threads auto` on {slots} slots, 13 x {samples} at 4K, replies in {median} s",
            f"**{rates['auto'] / best:.1%}**, at {latencies['auto'] / latencies[slots]:.1f}x the latency with no queue",
            f"The best fixed setting: {best:.1f} requests per second",
            "90%",
        )


def at_once():
    def median(*command, **flags):
        return statistics.median(ruler(*command, **flags).seconds for _ in range(5))

    with instant() as server, tempfile.TemporaryDirectory() as scratch:
        flags = {
            "url": server.url,
            "model": "m",
            "tokenizer_path": MODEL,
            "max_seq_length": "128k",
            "threads": 8,
            "result_dir": scratch,
        }
        first = ruler(**flags)
        figures = f"**{median('--help'):.2f} s; {median(**flags):.2f} s; {median('report', scratch):.2f} s**"
    row(
        "`--help`; the rerun of a finished 128K column; its report",
        figures,
        f"Its first run: {first.seconds:.0f} s, {first.megabytes:.0f} MB",
        "0.3 s; 2 s; 2 s",
    )


def long_prompts():
    name, kind = TOKENIZERS["cl100k_base"]
    for length in (2**17, 2**20, 10 * 2**20):
        fills, sizes = [], []

        def recounting(request, fills=fills, sizes=sizes, length=length):
            fills.append((counter_for(name, kind)(request) + request.body["max_tokens"]) / length)
            sizes.append(len(request.prompt.encode()))
            return read(request.prompt)

        with Server(recounting, keep_requests=False) as server, tempfile.TemporaryDirectory() as scratch:
            flags = {"mode": "completion", "max_seq_length": length, "num_samples": 1, "result_dir": scratch}
            made = {
                label: ruler("generate", tokenizer_path=path, tokenizer_type=type_, **flags)
                for label, (path, type_) in TOKENIZERS.items()
            }
            made["a whole run"] = ruler(
                url=server.url, model="m", tokenizer_path=name, tokenizer_type=kind, threads=1, **flags
            )
            folder = Path(scratch) / f"m/synthetic/{length}"
            right = sum(score == 100 for score in scores(folder).values())
            assert len(replies(folder)) == len(OFFICIAL_TASKS) and max(fills) <= 1
        row(
            f"One sample of each task at {length:,}",
            "; ".join(f"{label}: {run.seconds:.0f} s, {run.megabytes:,.0f} MB" for label, run in made.items()),
            f"Recounted: {min(fills):.2%} full or more. A reader scores 100 on {right} of 13. Largest prompt: "
            f"{max(sizes) / 2**20:.1f} MB",
            "Linear; a small multiple of one prompt; 99%",
        )


def write_library(folder, megabytes, facts):
    """Files of 100 kB from HotpotQA's paragraphs, in a new order each time round, with a fact in the first ones."""
    rng, paragraphs = random.Random(0), corpora.hotpotqa().documents
    folder.mkdir()
    for number in range(10 * megabytes):
        chosen = [text for _, _, text in facts[number :: 10 * megabytes]]
        while sum(map(len, chosen)) < 100_000:
            chosen.append(rng.choice(paragraphs))
        (folder / f"{number}.md").write_text("\n\n".join(chosen), encoding="utf-8")


def first_request(**flags):
    """The seconds until the endpoint hears from a run, and the run's peak memory."""
    heard = []
    with Server(lambda request: heard.append(time.time()) or "answer", keep_requests=False) as server:
        ours = ruler(url=server.url, model="m", tokenizer_path=MODEL, no_anchor_gate=True, **flags)
    return f"**{heard[0] - ours.started:.1f} s**, {ours.megabytes:,.0f} MB"


def own_documents():
    for megabytes, count in ((100, 200), (10, 20)):
        with tempfile.TemporaryDirectory() as name:
            scratch, facts = Path(name), office.facts(count)
            os.environ["RULER_CACHE_DIR"] = str(scratch / "cache")
            write_library(scratch / "docs", megabytes, facts)
            (scratch / "q.csv").write_text("question,answer\n" + "".join(f"{q},{a}\n" for q, a, _ in facts))
            flags = {"documents": scratch / "docs", "questions": scratch / "q.csv", "max_seq_length": "4k,32k"}
            first, second = (first_request(**flags, result_dir=scratch / run) for run in ("first", "second"))
            usual = first_request(tasks="vt", num_samples=1, result_dir=scratch / "usual")
        row(
            f"The first request on {megabytes} MB of documents and {count} questions",
            f"{first}. A second run: {second}",
            f"A run with no documents: {usual}",
            "60 s and 1.5 GB; 5 s" if megabytes == 100 else "A tenth",
        )


def frontier():
    count = counter_for(MODEL)
    for length, contexts in ((2**17, 100), (2**20, 2), (10 * 2**20, 2)):
        with tempfile.TemporaryDirectory() as scratch:
            flags = {"suite": "frontier", "max_seq_length": length, "num_samples": contexts, "result_dir": scratch}
            ours, floor, sizes = ruler("generate", tokenizer_path=MODEL, **flags), 0, []
            for path in Path(scratch).rglob("validation.jsonl") if length <= 2**20 else ():
                with path.open() as file:
                    first = json.loads(file.readline())
                turns = first.get("turns") or [("user", first["input"])]
                body, started = {"messages": [{"role": r, "content": c} for r, c in turns]}, time.perf_counter()
                sizes.append(count(Request("POST", "", {}, body, 0)))
                floor += (time.perf_counter() - started) * contexts
                assert sizes[-1] <= length
        row(
            f"Generate the suite frontier, 5 x {contexts} contexts at {length:,}",
            f"{ours.seconds:.0f} s, {ours.megabytes:.0f} MB" + f": **{floor / ours.seconds:.0f}x**" * (contexts > 2),
            f"Tokenizing the contexts once: {floor:,.0f} s. At least {min(sizes) / length:.2%} full" if sizes else "",
            "20x, under 1 GB; linear",
        )


def agent():
    with tempfile.TemporaryDirectory() as scratch:
        flags = {"suite": "agent", "max_seq_length": 2**17, "result_dir": f"{scratch}/results"}
        ours = ruler("generate", tokenizer_path=with_tools(MODEL, Path(scratch)), model="a", **flags)
        row(
            "Generate the suite agent, 7 x 100 histories at 131,072",
            f"**{ours.seconds:.0f} s, {ours.megabytes:.0f} MB**",
            "",
            "30 s, 1 GB",
        )


def large_haystack():
    with tempfile.TemporaryDirectory() as name:
        (haystack := Path(name) / "haystack.txt").write_text((corpora.essays() + " ") * 84, encoding="utf-8")
        flags = {"tasks": "niah_single_2", "num_samples": 5, "tokenizer_path": MODEL}
        ours = ruler("generate", haystack=haystack, result_dir=f"{name}/ours", **flags)
        usual = ruler("generate", result_dir=f"{name}/usual", **flags)
        row(
            f"Five prompts at 4K from a --haystack of {haystack.stat().st_size / 1e6:.0f} MB",
            f"{ours.seconds:.0f} s, **{ours.megabytes:.0f} MB**",
            f"From the essays: {usual.seconds:.0f} s, {usual.megabytes:.0f} MB",
            "",
        )


PARTS = {
    part.__name__: part
    for part in (
        generation,
        whole_run,
        start_up,
        busy_slots,
        tuned_threads,
        at_once,
        long_prompts,
        frontier,
        agent,
        own_documents,
        large_haystack,
    )
}

if __name__ == "__main__":
    use_tiktoken_copy()
    datafiles.fetch_if_missing(Progress())
    counter_for(MODEL)  # downloads are not timed
    row("Work", "Measured", "Beside it", "Target")
    row(*["---"] * 4)
    for chosen in sys.argv[1:] or PARTS:
        PARTS[chosen]()
