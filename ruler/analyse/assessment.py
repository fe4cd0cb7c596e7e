"""A model's results in all its suites, each judged by itself."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ruler.analyse.comparison import Comparison, ComparisonOptions, compare
from ruler.analyse.gates import Gate, min_effective_gate, need_gate
from ruler.analyse.scorecard import Scorecard, scorecard
from ruler.core.errors import UsageError
from ruler.record.comparison_file import Limits
from ruler.record.reading import ModelResult
from ruler.suites.catalog import DEFAULT_SUITE, SUITES, chosen_suite, suite_named
from ruler.suites.suite import Bar, Suite


@dataclass(frozen=True)
class Assessment:
    model: ModelResult
    cards: Sequence[Scorecard]  # for each suite that it has results in, or for the one that was asked for
    official: Scorecard  # of the default suite, which is empty if the model has no results there
    gated: Suite | None = None
    gate: Gate | None = None
    need: int | None = None  # the length that the gate asks the model to hold, if it is that kind


def assess(
    models: Sequence[ModelResult],
    claimed: int | None,
    asked: Bar,
    named: str | None = None,
    min_effective: int | None = None,
    need: int | None = None,
) -> list[Assessment]:
    asked.check_applies(suite.bar for suite in _suites_in(models, named))
    gated = chosen_suite(_suites_in(models, None), named)
    assessed = [_assess(model, claimed, asked, _suites_in([model], named), gated, min_effective) for model in models]
    return [replace(each, gate=need_gate(each.cards[0], need), need=need) for each in assessed] if need else assessed


def _assess(
    model: ModelResult, claimed: int | None, asked: Bar, shown: list[Suite], gated: Suite, min_effective: int | None
) -> Assessment:
    cards = {}
    for suite in dict.fromkeys([*shown, gated, DEFAULT_SUITE]):
        bar = asked if suite in shown else Bar()
        # A gate never takes its bar from a search in the folder.
        cards[suite] = scorecard(
            model, suite, claimed, bar.over(suite.bar) if min_effective and suite is gated else bar
        )
    gate = min_effective_gate(cards[gated], min_effective) if min_effective else None
    return Assessment(model, [cards[suite] for suite in shown], cards[DEFAULT_SUITE], gated, gate)


def compare_all(
    models: Sequence[ModelResult],
    claims: Sequence[int | None],
    asked: Bar,
    named: str | None,
    options: ComparisonOptions,
) -> tuple[list[Assessment], list[Comparison]]:
    """Each model, and a comparison for each suite. A gate is on the base's suite, whose comparison comes first."""
    shown, in_base = _suites_in(models, named), _suites_in(models[:1], named)
    asked.check_applies(suite.bar for suite in shown)
    if options.leaderboard and not any(suite.leaderboard_source for suite in shown):
        raise UsageError(f"There are no published results for the suite {shown[0].name}. Drop --leaderboard.")
    # A base with several suites, and none of them the default, is held to them all.
    gated = [] if not options.limits.given else [DEFAULT_SUITE] if DEFAULT_SUITE in in_base else in_base
    ungated = replace(options, limits=Limits())
    comparisons = {
        suite: compare(models, suite, claims, asked, options if suite in gated else ungated)
        for suite in dict.fromkeys([*gated, *shown])
    }
    assessments = []
    for place, (model, claim) in enumerate(zip(models, claims, strict=True)):
        cards = {suite: comparison.cards[place] for suite, comparison in comparisons.items()}
        official = cards.get(DEFAULT_SUITE) or scorecard(model, DEFAULT_SUITE, claim, DEFAULT_SUITE.bar)
        assessments.append(Assessment(model, [cards[suite] for suite in shown if cards[suite].lengths], official))
    return assessments, list(comparisons.values())


def _suites_in(models: Sequence[ModelResult], named: str | None) -> list[Suite]:
    if named:
        return [suite_named(named)]
    return [suite for suite in SUITES.values() if any(model.only(suite).lengths for model in models)] or [DEFAULT_SUITE]
