"""How the models of a config file share its caps. The caps themselves hold through the meter, whatever the shares."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ruler.core.errors import RulerError
from ruler.cost.caps import TOKENS, Cap
from ruler.engine.lineup import ListedModel, side_by_side
from ruler.record.ledger import Ledger


class SharedCaps:
    def __init__(
        self,
        amounts: Mapping[str, float],
        models: Sequence[ListedModel],
        former: Sequence[Path],
        ledger: Ledger,
        searches: bool,
    ) -> None:
        """`former` are the folders of models that the file no longer lists. What they have cost still counts."""
        self._models, self._former, self._ledger = models, former, ledger
        for each in models:
            _ = each.job.account() if each.job else ledger.open(each.folder)
        for folder in former:
            ledger.open(folder)
        self.caps = [
            Cap(name, amount, (lambda purpose: purpose.for_search) if searches and name == TOKENS else lambda _: True)
            for name, amount in amounts.items()
        ]
        self._shares: dict[tuple[Cap, ListedModel], float] = {}

    def check(self) -> None:
        """For a dry run: note the models whose first step not even all that is left would pay for."""
        for each in self._models:
            try:
                if each.job and not each.problem and self.caps:
                    each.job.rehearse(caps=self.caps).check_caps()
            except RulerError as error:
                each.problem = str(error)

    def run(self) -> None:
        """Equal shares first. What one model leaves then goes to the others."""
        due = [each for each in self._models if each.job]
        while due:
            before = dict(self._shares)
            for cap in self.caps:
                self._share_out(cap)
            due = [each for each in due if not each.outcome or (each.wants_more and self._has_gained(each, before))]
            self._start(due)
        self._pool_the_rest()

    def remarks(self) -> list[str]:
        lines = [
            f"{cap.shown(left)} is held back for {each.name}. Take it out of the file to free that."
            for (cap, each), share in self._shares.items()
            if each.may_come_back and (left := share - self._spent(cap, [each.folder])) > 0
        ]
        return lines + self.former_lines()

    def former_lines(self) -> list[str]:
        names = ", ".join(folder.name for folder in self._former)
        return [
            f"{cap.shown(spent)} of {cap.setting} went to models that the file no longer lists: {names}."
            for cap in self.caps
            if (spent := self._spent(cap, self._former))
        ]

    def _spent(self, cap: Cap, folders: Collection[Path]) -> float:
        with self._ledger.reading() as accounts:
            return _within(cap, folders).usage(accounts).committed

    def _sharing(self, cap: Cap) -> list[ListedModel]:
        unfinished = (each for each in self._models if not each.outcome or each.may_come_back or each.wants_more)
        return [each for each in unfinished if not (cap.in_money and each.is_free)]

    def _left_for(self, cap: Cap, sharing: Sequence[ListedModel]) -> float:
        return cap.amount - self._spent(cap, [*self._former, *(e.folder for e in self._models if e not in sharing)])

    def _share_out(self, cap: Cap) -> None:
        """Equal shares, but none below what is already spent, and none above a model's own cap."""
        sharing = self._sharing(cap)
        amount = self._left_for(cap, sharing)
        limits = [(self._spent(cap, [each.folder]), _own_limit(cap, each)) for each in sharing]

        def shares(level: float) -> list[float]:
            return [max(spent, level if own is None else min(level, own)) for spent, own in limits]

        low, high = 0.0, max(0.0, amount)
        for _ in range(60):
            middle = (low + high) / 2
            low, high = (middle, high) if sum(shares(middle)) <= amount else (low, middle)
        self._shares |= {(cap, each): share for each, share in zip(sharing, shares(low), strict=True)}

    def _has_gained(self, model: ListedModel, before: Mapping[tuple[Cap, ListedModel], float]) -> bool:
        return any(share > before[own] + 1e-9 for own, share in self._shares.items() if own[1] is model)

    def _pool_the_rest(self) -> None:
        """What is too little for each one's next length may reach for one of them. Who has spent least goes first."""
        wanting = [each for each in self._models if each.wants_more]
        if len(wanting) < 2:
            return
        for each in sorted(wanting, key=lambda each: round(self._spent(self.caps[0], [each.folder]), 9)):
            for cap in (cap for cap in self.caps if (cap, each) in self._shares):
                away = [other for other in self._sharing(cap) if other.may_come_back and other is not each]
                kept = sum(self._shares[cap, other] for other in away)
                self._shares[cap, each] = max(0, self._left_for(cap, [each, *away]) - kept)
            self._start([each])

    def _start(self, models: Sequence[ListedModel]) -> None:
        for each in models:
            shares = {cap: self._shares[cap, each] for cap in self.caps if (cap, each) in self._shares}
            each.caps = [
                *(replace(_within(cap, [each.folder]), amount=share) for cap, share in shares.items()),
                *shares,
            ]
        side_by_side(models)


def _within(cap: Cap, folders: Collection[Path]) -> Cap:
    return cap.only(lambda purpose: purpose.model in folders)


def _own_limit(cap: Cap, model: ListedModel) -> float | None:
    return model.entry.settings.most_dollars if cap.in_money else model.entry.settings.most_tokens
