"""Stand-in models with their own cliffs, windows and prices, several to a vendor."""

import zlib
from dataclasses import dataclass

from tests.support.reader import read
from tests.support.vendors import Tariff, Vendor


@dataclass
class Model:
    cliff: int  # past this many tokens, it misses two answers of three
    price: float
    window: int = 10**6
    thinks: bool = False


class Market(Vendor):
    def __init__(self, count, **models):
        self.offered = models
        listed = [{"id": name, "max_model_len": model.window} for name, model in models.items()]
        super().__init__(count, models=listed)

    def post(self, request):
        """The models of one vendor are asked in turn, so these fields can follow the request."""
        if model := self.offered.get(request.body.get("model")):
            self.tariff, self.window = Tariff(model.price, 4 * model.price), model.window
            self.answer = lambda prompt: self.reply_of(model, prompt)
        return super().post(request)

    def reply_of(self, model, prompt):
        try:
            right = read(prompt)
        except (ValueError, IndexError):  # a probe is no task
            return "?"
        misses = self.count(prompt) > model.cliff and zlib.crc32(prompt.encode()) % 3
        return f"<think>It may be {right}.</think>" * model.thinks + ("?" if misses else right)
