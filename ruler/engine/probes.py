"""Requests that a policy wants sent as they are: all at once, with no retry, and with no reply stored or scored."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from ruler.ask.backend import Fault
from ruler.ask.pool import Pool
from ruler.core.messages import Request
from ruler.core.records import Completion, SampleKey
from ruler.engine.job import Job


@dataclass
class Exchange:
    key: SampleKey  # under which it is billed. No two of a step share one
    request: Request
    outcome: Completion | Fault | None = None
    seconds: float = 0.0


def send_all(job: Job, exchanges: Sequence[Exchange]) -> None:
    by_key = {each.key: each for each in exchanges}

    def send(key: SampleKey) -> None:
        assert job.backend
        exchange, started = by_key[key], time.perf_counter()
        try:
            with job.meter.asking(job.backend, key, exchange.request, exchange.request.prompt_tokens) as bill:
                exchange.outcome = bill.completion
        except Fault as fault:
            exchange.outcome = fault
        exchange.seconds = time.perf_counter() - started

    pool = Pool(send, on_callers_thread=False)
    try:
        for key in by_key:
            pool.send(key)
        while pool.in_flight:
            if (ended := pool.receive()) and ended[1]:
                raise ended[1]
    finally:
        pool.dismiss()
