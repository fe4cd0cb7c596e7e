"""Random capped jobs on one folder, against a vendor that bills more than its list price and loses replies."""

import random
import threading
import time
import zlib

import pytest

from ruler.record.reading import read_model
from tests.conftest import as_flags
from tests.support import toy_tokenizers
from tests.support.batches import BatchVendor
from tests.support.cases import histories
from tests.support.forks import forked
from tests.support.server import DROP, Response
from tests.support.vendors import Tariff

STEPS = 7
SEEDS = histories(3, 12)


class History:
    def __init__(self, seed, cli, job, vendor):
        self.rng, self.cli, self.vendor = random.Random(seed), cli, vendor
        self.job = job | {"url": vendor.url, "provider": "openai", "price": "10,40,1", "tokens_to_generate": 64}
        self.job |= {"no_anchor_gate": True, "no_save_prompts": True, "tasks": "niah_single_2,vt"}
        self.model, self.steps = job["result_dir"] / job["model"], []
        self.most_hidden = [0, 400, 3000][seed % 3]
        self.tier = [("priority", 2), (None, 1.7), (None, 1), ("flex", 0.5)][seed % 4]
        self.delivered, self.lost_money, self.answers_left = 0, 0.0, None
        self.lock, self.hung, self.killed = threading.RLock(), threading.Event(), threading.Event()
        vendor.on_post, vendor.hook = self.post, self.in_batch

    def in_batch(self, request, is_done):
        """Batches are at half the list price."""
        self.vendor.service_tier, self.vendor.markup = None, 1
        self.vendor.hidden = self.thinking_for

    def thinking_for(self, prompt):
        return int(self.most_hidden * min(1, self.vendor.count(prompt) / 1500))

    def post(self, request):
        vendor = self.vendor
        if not request.path.endswith("/completions"):
            return vendor.route(request)
        with self.lock:
            is_hung = self.answers_left == 0
            is_lost = is_hung or (request.number % 7 == 3)
            share = 1.1 if is_lost else 0.5 + zlib.crc32(request.prompt.encode()) % 50 / 100
            vendor.hidden = lambda prompt: int(share * self.thinking_for(prompt))
            (vendor.service_tier, vendor.markup), before = self.tier, vendor.bill
            response = vendor.post(request)
            self.lost_money += (vendor.bill - before) * is_lost
            self.delivered += not is_lost
            self.answers_left = self.answers_left and self.answers_left - (not is_lost)
        time.sleep(0.005)
        if is_hung:
            self.hung.set()
            self.killed.wait(100)
            return DROP
        return Response("A timeout occurred", 524) if is_lost else response

    def flags(self):
        lengths = sorted(self.rng.sample([1024, 1200, 1500, 2048], self.rng.randint(1, 2)))
        samples = self.rng.choice([3, 6, 12]) + 2 * len(self.steps)
        return self.job | {"max_seq_length": ",".join(map(str, lengths)), "num_samples": samples}

    def live(self, cap):
        assert self.cli(**self.flags(), max_cost=cap, threads=self.rng.choice([1, 32, "auto"])).code in (0, 1)

    def search(self, cap):
        assert self.cli("search", **self.flags(), max_cost=cap, threshold=97, threads=16).code in (0, 1)

    def batch(self, cap):
        assert self.cli(**self.flags(), max_cost=cap, batch=True).code in (0, 1)

    def two_processes(self, cap):
        flags = self.flags() | {"max_cost": cap, "threads": 8}
        one, two = (as_flags(flags | {"max_seq_length": length}) for length in (1100, 1300))
        with forked(*one, hurried=True) as first, forked(*two, hurried=True) as second:
            first.join(100), second.join(100)
        assert {first.exitcode, second.exitcode} <= {0, 1}

    def kill(self, cap):
        self.answers_left, self.killed = self.rng.randint(1, 6), threading.Event()
        self.hung.clear()
        before = self.delivered - self.spending().requests
        with forked(*as_flags(self.flags() | {"max_cost": cap, "threads": 8}), hurried=True) as process:
            while process.is_alive() and not (
                self.hung.is_set() and self.spending().requests + before == self.delivered
            ):
                time.sleep(0.02)
        self.killed.set()
        while self.vendor._connections:  # a request that was sent just before the kill is lost too
            time.sleep(0.01)
        self.answers_left = None

    def spending(self):
        return read_model(self.model).spending

    def take_step(self):
        step = self.rng.choice([self.live, self.search, self.batch, self.two_processes, self.kill])
        before, was_known = self.vendor.bill, self.delivered > 0
        cap = round(before + self.rng.choice([0.1, 0.5, 1.5]) * (1 + self.most_hidden / 1000), 2)
        self.steps.append((step.__name__, cap))
        step(cap)
        may_surprise = self.most_hidden or not was_known
        assert self.vendor.bill <= cap + (self.vendor.dearest if may_surprise else 1e-9)
        ours = self.spending()
        assert ours.money == pytest.approx(self.vendor.bill - self.lost_money)
        assert ours.lost_money >= self.lost_money or not ours.requests


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cap_holds_and_our_total_is_the_vendors_but_for_what_is_lost(seed, cli, job, tokenizer):
    with BatchVendor(toy_tokenizers.counter(tokenizer), polls=1, tariff=Tariff(10, 40, 1)) as vendor:
        history = History(seed, cli, job, vendor)
        for _ in range(STEPS):
            try:
                history.take_step()
            except AssertionError as failure:
                raise AssertionError(history.steps) from failure
        assert vendor.bill > 0.3 and history.lost_money
