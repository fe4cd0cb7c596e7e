"""20,000 samples through 20% faults and 20 kills, on loopback: python -m benchmarks.soak (Linux, about five minutes)"""

import random
import signal
import subprocess
import sys
import tempfile
import time
import zlib
from collections import Counter
from pathlib import Path

from benchmarks.harness import MODEL, RULER, timed, words
from tests.support.reader import read
from tests.support.results import replies
from tests.support.server import DROP, Response, Server, error, stream, ungenerated

TASKS, SAMPLES, LENGTHS = "niah_single_1,niah_multikey_2,niah_multivalue,vt,fwe", 2000, (1024, 2048)
TOTAL, KILLS, THREADS, LIMIT_SECONDS = 20_000, 20, 64, 1800
FAULTS = [
    error(429, "slow down", {"retry-after-ms": "20"}),
    error(500, "engine error"),
    error(503, "overloaded", {"Retry-After": "0"}),
    error(408, "timeout"),
    Response("<html><title>502 Bad Gateway</title></html>", 502),
    Response('{"choices": [{"message": {"content": "cut'),
    Response({"error": {"message": "upstream failed", "code": 502}}),
    stream({"choices": [{"delta": {"content": "1"}}]}, {"error": {"message": "died"}}),
    DROP,
    error(402, "wait for your other requests", {"retry-after-ms": "20"}, code="in_flight_budget_exhausted"),
]
UNGENERATED = [{}, {"finish": "stop"}, {"text": "We will be back shortly.", "finish": "stop"}]


def answer(request):
    return read(request.prompt) if zlib.crc32(request.prompt.encode()) % 4 else "no idea"


def resident_megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * 4096 / 2**20


def main():
    rng, served, faults = random.Random(0), Counter(), Counter()

    def faulty(request):
        if rng.random() < 0.2:
            faults["all"] += 1
            fault = rng.choice([*FAULTS, *UNGENERATED])
            return ungenerated(request, **fault) if isinstance(fault, dict) else fault
        if request.number % 2000 < 30:
            faults["all"] += 1
            return ungenerated(request)
        served["all"] += 1
        return answer(request)

    with tempfile.TemporaryDirectory() as scratch, Server(answer, keep_requests=False) as server:
        flags = {
            "url": server.url,
            "model": "m",
            "tokenizer_path": MODEL,
            "tasks": TASKS,
            "num_samples": SAMPLES,
            "threads": THREADS,
        }
        command = [
            *RULER,
            *words(**flags, max_seq_length=",".join(map(str, LENGTHS)), result_dir=scratch, no_anchor_gate=True),
        ]
        timed([*command, "--run_name", "clean"])
        server.on_post, deadline, memory = faulty, time.monotonic() + LIMIT_SECONDS, []
        for kill_at in [*sorted(rng.sample(range(TOTAL - 500), KILLS)), None]:
            goal = kill_at and max(kill_at, served["all"] + 1)
            with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
                peak = 0
                while process.poll() is None and (goal is None or served["all"] < goal) and time.monotonic() < deadline:
                    peak = max(peak, resident_megabytes(process))
                    time.sleep(0.01)
                process.kill()
            memory.append(peak)
            assert process.returncode == (0 if goal is None else -signal.SIGKILL), process.returncode

        rows, equal = Counter(), True
        for length in LENGTHS:
            soaked, clean = (Path(scratch) / name / f"synthetic/{length}" for name in ("m", "clean"))
            rows.update((length, row["task"], row["index"]) for row in replies(soaked))
            equal &= all(
                (soaked / "pred" / path.name).read_bytes() == path.read_bytes()
                for path in (clean / "pred").glob("*")
                if path.suffix != ".ndjson"
            )
    print(f"samples recorded: {len(rows):,} of {TOTAL:,}; recorded twice: {sum(rows.values()) - len(rows)}")
    print(f"faults: {faults['all']:,}; kills: {KILLS}; answers lost in flight and asked again: {served['all'] - TOTAL}")
    print(f"summary, scores and predictions equal a clean run's: {equal}")
    print(f"peak memory of each of the {len(memory)} processes, MB: {' '.join(f'{peak:.0f}' for peak in memory)}")
    return equal and len(rows) == sum(rows.values()) == TOTAL


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
