"""A scorecard in words: the verdict's lines."""

from collections.abc import Iterator
from statistics import fmean

from ruler.analyse.assessment import Assessment
from ruler.analyse.candidate import Candidate
from ruler.analyse.gates import Gate, settle_advice
from ruler.analyse.length_card import LengthCard
from ruler.analyse.scorecard import Scorecard
from ruler.record.reading import is_answer
from ruler.show.blocks import score_text
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Advice, Suite, Summary

_GATE_WORDS = {"pass": "PASS", "fail": "FAIL", "undecided": "CANNOT TELL"}


def tag(suite: Suite) -> str:
    """It keeps another suite's lines from matching a script's search for the official ones."""
    return "" if suite is DEFAULT_SUITE else f" ({suite.name})"


def claim_name(card: Scorecard) -> str:
    return "served window" if card.claim_is_window else "claimed length"


def summary_of(card: Scorecard) -> Summary:
    figures = {
        length.length: {each: value for task in length.tasks.values() for each, value in task.measures.items()}
        for length in card.counted
    }
    control = card.control.scores if card.control else ()
    args = next((task.entry.args for length in card.lengths for task in length.result.tasks.values()), {})
    average = next((each.average for each in card.counted if each.length == card.effective_length), None)
    return Summary(
        effective=card.effective_length,
        is_lower_bound=card.is_lower_bound,
        at_most=card.longest_unrefuted,
        average=average,
        figures=figures,
        control=control,
        args=args,
        held=Candidate(card).reach.held if card.effective_length else 0,
        window=card.claimed,
        model=card.model.name,
        tasks=card.task_set,
        baseline=card.baseline.average if card.baseline else None,
    )


def advice_on(card: Scorecard) -> Advice | None:
    return card.suite.advice(summary_of(card))


def more_questions(length: LengthCard) -> str:
    """What would settle a length that is too close to call on a sheet."""
    asked = max(task.result.asked for task in length.tasks.values())
    if not length.samples_to_settle:
        return "it is too near the bar for any practical number of questions to settle"
    return f"about {length.samples_to_settle - asked:,} more questions than these {asked:,} should settle it"


def verdict_lines(model: Assessment, card: Scorecard) -> list[str]:
    """Scripts grep these, so their beginnings never change."""
    first_claiming = next((each for each in model.cards if each.claimed), None)
    claimed = [f"{claim_name(card):<16}: {card.claimed}"] if card is first_claiming else []
    # A gate follows its suite's verdict, or the last verdict if the model has no results in that suite.
    gated = next((each for each in model.cards if each.suite is model.gated), model.cards[-1])
    gate = gate_lines(model.gate, model.gated) if model.gate and model.gated and card is gated else []
    return [*claimed, *_suite_lines(card), *_search_lines(card), *gate]


def _suite_lines(card: Scorecard) -> list[str]:
    suite = tag(card.suite)
    lines = [f"effective length{suite}: {_effective(card)}"]
    if card.baseline:
        baseline, chance = card.baseline, f"; chance is {card.chance:.1f}" if card.chance else ""
        lines.append(f"{'baseline' + suite:<16}: avg {_with_interval(baseline)} at {baseline.length}{chance}")
    lines += [f"card average{suite}: {label} is {mean:.1f}" for label, mean in card.quoted_averages.items()]
    if card.effective_length is None:
        return lines
    if card.cliff:
        lines.append(f"cliff{suite} at {card.cliff.length}: avg {_average(card, card.cliff)} drops below the bar")
    for dip in card.dips:
        lines.append(f"dip{suite} at {dip.length}: avg {_average(card, dip)} fails, although a longer length passes")
    for length in card.counted:
        if length.too_close and length.few_contexts:
            lines.append(
                f"too close to call{suite} at {length.length}: avg {_average(card, length)}, on too few contexts"
            )
        elif length.too_close and card.is_on_a_sheet:
            advice = more_questions(length)
            lines.append(f"too close to call{suite} at {length.length}: avg {_average(card, length)}; {advice}")
        elif length.too_close and length.interval:
            plain = f"95% interval {length.interval.low:.1f} to {length.interval.high:.1f}"
            plain = "given its own error and the baseline's" if card.baseline else plain
            spread = "with all the samples that the search may take" if length.searched else plain
            advice = settle_advice(length.samples_to_settle)
            lines.append(
                f"too close to call{suite} at {length.length}: avg {_average(card, length)}, {spread}; {advice}"
            )
    if paper := card.paper_averages:
        lines.append(
            f"paper averages  : avg {paper['avg']:.1f}, wavg inc {paper['wavg_inc']:.1f}, "
            f"wavg dec {paper['wavg_dec']:.1f}"
        )
    return lines


def _effective(card: Scorecard) -> str:
    if card.effective_length is None:
        return f"n/a ({why_no_verdict(card)})"
    rule = bar_text(card) + (", as far as the questions show" if card.is_on_a_sheet else "")
    own = next((each for each in card.counted if each.length == card.effective_length), None)
    if own and own.searched and not own.searched.strict:
        rule += ", within the tolerance"
    if any(dip.length > card.effective_length for dip in card.dips):
        rule += ", short of a dip"
    text = f"{card.effective_length} (largest length with {rule})"
    if card.is_lower_bound:
        why = (
            "no longer length is shown to fail"
            if card.search or card.is_on_a_sheet
            else "the longest length tested passes"
        )
        why = (
            "nothing longer than the baseline has a score"
            if card.baseline and card.counted[-1].length == card.baseline.length
            else why
        )
        text += f", a lower bound: {_left_open(card) or why}"
    return text + (" [screening read]" if card.is_screening else "")


def _left_open(card: Scorecard) -> str | None:
    """The next length that was begun and has no verdict, and how it looks so far."""
    for length in (each for each in card.lengths if each.length > (card.effective_length or 0)):
        result = length.result
        if result.manifest.given_up_as == "not_testable":
            return f"{length.length} is not testable"
        if length.is_partial:
            return f"{length.length} is partial"
        if length.doubt:
            return f"the scores at {length.length} are in doubt"
        if card.search or length.too_close:
            continue
        answers = [
            [reply.score for reply in result.replies.get(name, {}).values() if is_answer(reply, task.entry)]
            or task.scores
            for name, task in result.tasks.items()
        ]
        means = [100 * fmean(scores) for scores in answers if scores]
        so_far = f" (avg {fmean(means):.1f} so far, on {len(means)} of {len(card.task_set)} tasks)" if means else ""
        if result.manifest.given_up_as == "capped":
            return f"the cap on spending did not reach for {length.length}{so_far}"
        if result.manifest.given_up:
            return f"{length.length} was refused or given up{so_far}"
        if means:
            return f"{length.length} is unfinished{so_far}"
    return None


def bar_text(card: Scorecard) -> str:
    if card.bar.keep is None:
        return f"avg >= {card.threshold:g}"
    above = " above chance" if card.chance else ""
    return f"avg >= {card.threshold:.1f}, which keeps {card.bar.keep:g}% of the baseline's score{above}"


def why_no_verdict(card: Scorecard) -> str:
    baseline = card.baseline
    if card.hangs_on_failures:
        worst, best = (each.effective_length for each in card.extremes)
        low, high = ("none" if length is None else length for length in (worst, best))
        return f"the samples that kept failing decide it: {low} at worst, and {high} at best"
    if card.doubted:
        return f"the scores at {card.doubted[0].length} are in doubt"
    if card.lengths and (baseline or card.lengths[0]).is_partial:
        return "the window does not hold the shortest bin"
    if card.lengths and all(length.state == "refused" for length in card.lengths):
        return "the server takes none of the lengths"
    if card.level and card.counted and card.counted[0].too_close and card.is_on_a_sheet:
        return f"{card.counted[0].length} is too close to call, and {more_questions(card.counted[0])}"
    if card.search and (card.level or not card.search.finished):
        return "the search has no verdict yet"
    if not card.task_set:
        return f"no {task_word(card)} has a score"
    if baseline is None:
        shorter = "" if card.bar.baseline else " or a shorter length"
        return f"there is no baseline: no score at {card.bar.baseline or card.suite.baseline_length}{shorter}"
    if not baseline.counted:
        return f"the baseline has only {len(baseline.averaged_tasks)} of the {len(card.task_set)} tasks"
    if card.control and card.control.score is None:
        return f"the control, {card.control.name}, is unfinished"
    return "the baseline is not clearly above chance"


def gate_lines(gate: Gate, suite: Suite, build: str = "") -> list[str]:
    where = ("" if suite is DEFAULT_SUITE else f"Suite {suite.name}: ") + (build and f"{build}: ")
    first = f"gate: {_GATE_WORDS[gate.outcome]}. {where}{gate.summary}"
    return [first, *(f"  {each}" for each in (*gate.reasons, *gate.remarks))]


def task_word(card: Scorecard) -> str:
    return "official task" if card.suite is DEFAULT_SUITE else "task"


def _average(card: Scorecard, length: LengthCard) -> str:
    return score_text(length.average or 0, card.threshold)


def _with_interval(length: LengthCard) -> str:
    spread = f" ({length.interval.low:.1f}-{length.interval.high:.1f})" if length.interval else ""
    return f"{length.average:.1f}{spread}"


def _search_lines(card: Scorecard) -> Iterator[str]:
    if not (search := card.search):
        return
    # A later run may have overturned either end.
    effective, suite = card.effective_length or 0, tag(card.suite)
    failing = [length.length for length in card.lengths if not length.passes]
    unsettled = [
        length.length for length in card.lengths if length.doubt or (length.passes is None and not length.searched)
    ]
    bounds = [f"at least {search.passes}"] if 0 < search.passes <= effective and search.passes not in failing else []
    bounds += [f"below {search.fails}"] if (search.fails or 0) > effective and search.fails not in unsettled else []
    bracket = " and ".join(bounds) or "nothing is certain yet"
    yield f"{'search bracket' + suite:<16}: {bracket} ({100 * search.confidence:g}% confidence)"
    saving = f" ({search.full_tokens / search.input_tokens:.1f}x fewer)" if search.input_tokens and card.level else ""
    spent = f"{search.input_tokens:,} input tokens, against {search.full_tokens:,} for the full matrix{saving}"
    yield f"{'search spent' + suite:<16}: {spent}"
