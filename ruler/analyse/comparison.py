"""Several models side by side in one suite: their ranking, their changes from the first, and a gate on those."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from ruler.analyse.bar import Level
from ruler.analyse.candidate import Candidate
from ruler.analyse.changes import LengthChange, changes, setup_differences
from ruler.analyse.drop_plan import replay
from ruler.analyse.drops import drop_gate, searched_drop_gate
from ruler.analyse.gates import OUTCOMES, Gate, unless_in_doubt
from ruler.analyse.ranking import Ranking, rank
from ruler.analyse.scorecard import Scorecard, scorecard
from ruler.core.lengths import nominal
from ruler.core.records import RULES, RULES_ALONE, Reply
from ruler.record.comparison_file import Limits, PairedSearch
from ruler.record.reading import ModelResult
from ruler.suites.suite import Bar, Published, Suite


@dataclass(frozen=True)
class ComparisonOptions:
    """What a comparison is asked beyond the ranking."""

    leaderboard: bool = False
    limits: Limits = field(default_factory=Limits)
    need: int | None = None
    paired: PairedSearch | None = None  # if a search took the samples for the limits
    left_out: Sequence[str] = ()  # the names of models that lie beside those compared


@dataclass(frozen=True)
class Standing:
    """One row of the ranking's table."""

    name: str
    source: str  # measured, published or maker
    claimed: int | None
    effective: int | None
    lower_bound: bool
    averages: dict[int, float]  # by nominal length
    baseline: tuple[int, float] | None  # its length and its average, under a relative bar
    candidate: Candidate | None = None  # None for a published row
    mean: float | None = None  # over the lengths that all have
    is_ranked: bool = True


@dataclass(frozen=True)
class Pair:
    base: Scorecard
    new: Scorecard
    differences: dict[str, tuple[str, str]]
    lengths: Sequence[LengthChange]
    gate: Gate | None = None


@dataclass(frozen=True)
class Comparison:
    suite: Suite
    bar: Bar
    cards: Sequence[Scorecard]
    ranking: Ranking
    standings: Sequence[Standing]  # in the ranking's order, with any published rows among them
    pairs: Sequence[Pair]  # each later model against the first
    options: ComparisonOptions

    @property
    def gated(self) -> list[tuple[Pair, Gate]]:
        """The worst first."""
        return sorted(
            ((pair, pair.gate) for pair in self.pairs if pair.gate), key=lambda each: OUTCOMES.index(each[1].outcome)
        )

    @property
    def gate(self) -> Gate | None:
        return self.gated[0][1] if self.gated else None

    @property
    def is_only_a_gate(self) -> bool:
        """Whether its samples were taken to settle the limits, and so cannot rank the models."""
        return bool(self.options.paired and self.gate)


def compare(
    models: Sequence[ModelResult],
    suite: Suite,
    claimed: Sequence[int | None],
    asked: Bar,
    options: ComparisonOptions,
) -> Comparison:
    bar = asked.over(suite.bar)  # the same for all, whatever bar a search in one of the folders had
    cards = [scorecard(model, suite, claim, bar) for model, claim in zip(models, claimed, strict=True)]
    cards = _with_one_judge(_with_the_same_tasks(cards))
    pairs = [Pair(cards[0], card, setup_differences(cards[0], card), changes(cards[0], card)) for card in cards[1:]]
    ranking = rank([Candidate(card) for card in cards], options.need)

    measured = [_measured(candidate, candidate in ranking.ranked) for candidate in ranking.candidates]
    published = [_published(row, suite, bar) for row in suite.leaderboard()] if options.leaderboard else []
    each = [set(standing.averages) for standing in (*measured, *published) if standing.is_ranked]
    shared = set.intersection(*each) if each else set()
    standings = _placed_among(
        [_with_mean(s, shared) for s in measured], [_with_mean(s, shared) for s in published], bar
    )
    pairs = [replace(pair, gate=_gate(pair, options)) for pair in pairs] if options.limits.given else pairs
    return Comparison(suite, bar, cards, ranking, standings, pairs, options)


def _with_the_same_tasks(cards: list[Scorecard]) -> list[Scorecard]:
    """A model that had easier or harder tasks than the first gets no verdict beside it."""
    first = next((card for card in cards if card.task_set), cards[0])

    def checked(card: Scorecard) -> Scorecard:
        differing = setup_differences(first, card) if card.suite.must_match else {}
        if name := next((name for name in card.suite.must_match if name in differing), None):
            wanted, own = differing[name]
            doubt = (
                f"it was run with --{name} {own}, and {first.model.name} with {wanted}. Run both with the same, "
                "under a new --run_name."
            )
            return scorecard(card.model, card.suite, card.claimed, card.bar, doubt=doubt)
        return card

    return list(map(checked, cards))


def _with_one_judge(cards: list[Scorecard]) -> list[Scorecard]:
    """Judges differ in what they let pass, so a model that another one graded gets no verdict beside the first."""
    unsure = [{each.grader for each in _replies(card)} - {RULES, None} for card in cards]
    first = next((place for place, graders in enumerate(unsure) if graders - {RULES_ALONE}), None)
    if first is None:
        return cards
    doubt = (
        f"{cards[first].model.name} was graded by {min(map(str, unsure[first]))}, and this model was not. Run it again "
        "with that judge in --judge_url and --judge_model, which reuses its replies."
    )
    return [
        card if graders <= unsure[first] else scorecard(card.model, card.suite, card.claimed, card.bar, doubt=doubt)
        for card, graders in zip(cards, unsure, strict=True)
    ]


def _replies(card: Scorecard) -> Iterator[Reply]:
    return (reply for length in card.lengths for task in length.result.scored.values() for reply in task.replies)


def _gate(pair: Pair, options: ComparisonOptions) -> Gate:
    if options.paired:  # its tests take each failed sample at its worst and at its best
        plan = replay(options.limits, options.paired, pair.base, pair.new)
        return unless_in_doubt(searched_drop_gate(plan, pair.lengths, pair.base, pair.new), [pair.base, pair.new], [])

    def assuming(score: float) -> Gate:
        base = scorecard(pair.base.model.assuming(1 - score), pair.base.suite, None, pair.base.bar)
        new = scorecard(pair.new.model.assuming(score), pair.new.suite, None, pair.new.bar)
        return drop_gate(changes(base, new), options.limits)

    has_failures = any(length.failed for card in (pair.base, pair.new) for length in card.lengths)
    extremes = [assuming(0), assuming(1)] if has_failures else []
    return unless_in_doubt(drop_gate(pair.lengths, options.limits), [pair.base, pair.new], extremes)


def with_distinct_names(models: Sequence[ModelResult]) -> list[ModelResult]:
    names = [model.name for model in models]
    return [replace(model, name=str(model.folder)) if names.count(model.name) > 1 else model for model in models]


def _measured(candidate: Candidate, is_ranked: bool) -> Standing:
    card = candidate.card
    averages = {at: length.average or 0 for at, length in candidate.lengths.items()}
    baseline = (card.baseline.length, card.baseline.average or 0) if card.baseline else None
    effective = card.effective_length if is_ranked else None
    is_lower_bound = is_ranked and card.is_lower_bound
    return Standing(
        candidate.name,
        "measured",
        card.claimed,
        effective,
        is_lower_bound,
        averages,
        baseline,
        candidate,
        is_ranked=is_ranked,
    )


def _published(row: Published, suite: Suite, bar: Bar) -> Standing:
    """Makers' own effective lengths do not follow from their scores, so every row is held to one rule."""
    length = nominal(bar.baseline or suite.baseline_length)
    baseline = (length, row.averages[length]) if bar.keep and length in row.averages else None
    level = baseline and Level.relative(bar.keep, baseline[1], 0) if bar.keep else Level(bar.threshold or 0)
    effective = level.effective_length(row.averages) if level else None
    source = "maker" if row.by_maker else "published"
    return Standing(row.model, source, row.claimed, effective, effective == max(row.averages), row.averages, baseline)


def _with_mean(standing: Standing, shared: set[int]) -> Standing:
    scores = [average for length, average in standing.averages.items() if length in shared or not shared]
    return replace(standing, mean=fmean(scores) if scores and standing.is_ranked else None)


def _placed_among(measured: list[Standing], published: list[Standing], bar: Bar) -> list[Standing]:
    """Published rows have no samples to be ranked on, so they go by their figures. The measured keep their order."""

    def figures(standing: Standing) -> tuple[float, float]:
        mean = -1 if standing.mean is None else standing.mean
        effective = -1 if standing.effective is None else nominal(standing.effective)
        # Under a relative bar, a model that is equally bad everywhere has a long effective length.
        return (mean, effective) if bar.keep else (effective, mean)

    standings, waiting = [], sorted(published, key=figures, reverse=True)
    for standing in measured:
        while waiting and figures(waiting[0]) > figures(standing):
            standings.append(waiting.pop(0))
        standings.append(standing)
    return [*standings, *waiting]
