"""A scorecard in words: the verdict's lines, and the notes that qualify it."""

from collections.abc import Iterator, Sequence

from ruler.analyse.assessment import Assessment
from ruler.analyse.bar import CLEARLY_ABOVE
from ruler.analyse.gates import Gate, settle_advice
from ruler.analyse.scorecard import LengthCard, Scorecard
from ruler.show.blocks import score_text
from ruler.show.commands import bar_flags, run_command
from ruler.suites.catalog import DEFAULT_SUITE
from ruler.suites.suite import Suite

_GATE_WORDS = {"pass": "PASS", "fail": "FAIL", "undecided": "CANNOT TELL"}


def tag(suite: Suite) -> str:
    """It keeps another suite's lines from matching a script's search for the official ones."""
    return "" if suite is DEFAULT_SUITE else f" ({suite.name})"


def verdict_lines(model: Assessment, card: Scorecard) -> list[str]:
    """Scripts grep these, so their beginnings never change."""
    first_claiming = next((each for each in model.cards if each.claimed), None)
    claimed = [f"claimed length  : {card.claimed}"] if card is first_claiming else []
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
    if card.effective_length is None:
        return lines
    if card.cliff:
        lines.append(f"cliff{suite} at {card.cliff.length}: avg {_average(card, card.cliff)} drops below the bar")
    for dip in card.dips:
        lines.append(f"dip{suite} at {dip.length}: avg {_average(card, dip)} fails, although a longer length passes")
    for length in card.counted:
        if length.too_close and length.interval:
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
    text = f"{card.effective_length} (largest length with {bar_text(card)})"
    if card.is_lower_bound:
        why = "no longer length is shown to fail" if card.search else "the longest length tested passes"
        why = (
            "nothing longer than the baseline has a score"
            if card.baseline and card.counted[-1].length == card.baseline.length
            else why
        )
        text += f", a lower bound: {why}"
    return text + (" [screening read]" if card.is_screening else "")


def bar_text(card: Scorecard) -> str:
    if card.bar.keep is None:
        return f"avg >= {card.threshold:g}"
    above = " above chance" if card.chance else ""
    return f"avg >= {card.threshold:.1f}, which keeps {card.bar.keep:g}% of the baseline's score{above}"


def why_no_verdict(card: Scorecard) -> str:
    baseline = card.baseline
    if card.search and (card.level or not card.search.finished):
        return "the search has no verdict yet"
    if not card.task_set:
        return f"no {_task_word(card)} has a score"
    if baseline is None:
        shorter = "" if card.bar.baseline else " or a shorter length"
        return f"there is no baseline: no score at {card.bar.baseline or card.suite.baseline_length}{shorter}"
    if not baseline.counted:
        return f"the baseline has only {len(baseline.averaged_tasks)} of the {len(card.task_set)} tasks"
    return "the baseline is not clearly above chance"


def gate_lines(gate: Gate, suite: Suite) -> list[str]:
    claim = gate.claim if suite is DEFAULT_SUITE else f"in the suite {suite.name}, {gate.claim}"
    return [f"gate: {_GATE_WORDS[gate.outcome]} ({claim}, at 95% confidence)", *(f"  {each}" for each in gate.reasons)]


def _task_word(card: Scorecard) -> str:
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
    bounds = [f"at least {search.passes}"] if 0 < search.passes <= effective else []
    bounds += [f"below {search.fails}"] if (search.fails or 0) > effective else []
    bracket = " and ".join(bounds) or "nothing is certain yet"
    yield f"{'search bracket' + suite:<16}: {bracket} ({100 * search.confidence:g}% confidence)"
    saving = f" ({search.full_tokens / search.input_tokens:.1f}x fewer)" if search.input_tokens and card.level else ""
    spent = f"{search.input_tokens:,} input tokens, against {search.full_tokens:,} for the full matrix{saving}"
    yield f"{'search spent' + suite:<16}: {spent}"


def notes(card: Scorecard) -> list[str]:
    found = [*_baseline_notes(card), *_scope_notes(card)]
    if card.search and card.level:
        found.append("The search assumes that scores fall with length: it never looks beyond the first that fails.")
    found += card.search.notes if card.search else _unused_search(card)
    grouped: dict[str, list[int]] = {}
    for length in card.lengths:
        for note in _length_notes(card, length):
            grouped.setdefault(note, []).append(length.length)
        found += length.result.manifest.warnings + length.result.manifest.adaptations
    found += [f"At {', '.join(map(str, lengths))}: {note}" for note, lengths in grouped.items()]
    return list(dict.fromkeys(found))


def _unused_search(card: Scorecard) -> list[str]:
    search = card.model.searches.get(card.suite.name)
    if not (search and any(length.stopped_early for length in card.lengths)):
        return []
    flags = " ".join(f"--{name} {value}" for name, value in bar_flags(search.bar, card.suite).items())
    fix = f" It had {flags}." if flags else ""
    return [f"The verdict of this folder's search is not used, as it had another bar, or other tasks or samples.{fix}"]


def _baseline_notes(card: Scorecard) -> Iterator[str]:
    """What to do when a relative bar has nothing to stand on, or stands on a length that is already too long."""
    baseline = card.baseline
    if card.bar.keep is None or not card.task_set or (card.search and not card.search.finished):
        return
    if baseline and baseline.counted:
        high = baseline.interval.high if baseline.interval else 100
        shorter = [each for each in card.counted if each.length < baseline.length and each.interval]
        if better := [each for each in shorter if each.interval and each.interval.low > high]:
            yield (
                f"The model has already lost ground at the baseline: it scores {better[0].average:.1f} at "
                f"{better[0].length}. To measure from there, add --baseline_length {better[0].length}."
            )
        elif not card.level:
            more = "" if baseline.searched else "run more samples, "
            yield (
                f"The baseline must be shown to beat chance by {CLEARLY_ABOVE} points. Read a reply with `ruler show`; "
                f"then {more}measure a shorter --baseline_length, or give a fixed bar with --threshold."
            )
        return
    length = baseline.length if baseline else card.bar.baseline or card.suite.baseline_length
    tasks = () if card.suite.tasks and card.has_all_tasks else card.task_set
    yield f"To measure the baseline: {run_command(card, [length], tasks, card.fewest_samples)}"
    yield "Or name a length that has scores with --baseline_length, or give a fixed bar with --threshold."


def _scope_notes(card: Scorecard) -> Iterator[str]:
    suite, total = card.suite, len(card.suite.tasks)
    if card.is_screening:
        has = f"all {total} tasks" if card.has_all_tasks else f"{len(card.task_set)} of the {total} tasks"
        has += f", with {card.fewest_samples} samples per task" if card.fewest_samples else ""
        defined = f"The {suite.bar.threshold} bar" if suite.bar.threshold else "The suite"
        yield f"A screening read: {has}. {defined} is defined on all {total} with {suite.full_samples} samples each."
    if card.is_screening or any(length.average is not None and not length.counted for length in card.lengths):
        yield f"To complete it: {run_command(card, [length.length for length in card.lengths])}"
    if card.own_material and suite.leaderboard_source:
        yield f"Not comparable with published scores: made with {' and '.join(card.own_material)}."


def _length_notes(card: Scorecard, length: LengthCard) -> Iterator[str]:
    result, manifest = length.result, length.result.manifest
    if manifest.shard:
        yield f"only shard {manifest.shard[0]} of {manifest.shard[1]}. Join the shards with `ruler merge`."
    unfinished = [task for task in result.tasks.values() if task.answered < len(manifest.indexes(task.entry.requested))]
    if manifest.given_up and (unfinished or len(result.scored) < len(result.tasks)):
        yield f"given up: {manifest.given_up}"
    elif unfinished:
        counts = ", ".join(f"{task.name} ({task.answered} of {task.entry.requested})" for task in unfinished)
        earlier = any(task.score is not None for task in unfinished)
        yield f"unfinished: {counts}." + (" A score shown for one of these is from an earlier, smaller run." * earlier)
    if length.average is not None and not length.counted:
        yield (
            f"{len(length.averaged_tasks)} {_task_word(card)}s have a score, "
            f"not the same {len(card.task_set)} as elsewhere, so the verdict leaves it out."
        )
    if length.stopped_early:
        yield "stopped early by a search, so the scores are rough and their intervals only a guide."
    if foreign := [name for name in result.tasks if name not in manifest.generated_here]:
        yield (
            "made elsewhere, with settings unknown: "
            f"{'every task' if len(foreign) == len(result.tasks) else ', '.join(foreign)}."
        )
    if any(not task.scores for task in result.scored.values()):
        yield "only a summary is left, so intervals assume the widest spread, and wrong answers cannot be sorted."
    if manifest.approximate and result.scored:
        yield f"lengths are approximate: {manifest.approximate}."
    if result.damaged_lines:
        yield f"the reply log has {len(result.damaged_lines)} damaged lines, which are passed over."
    yield from manifest.remarks
    yield from card.suite.remarks({name: task.score or 0 for name, task in result.scored.items()}, length.categories)


def token_limit_advice(cards: Sequence[Scorecard]) -> str | None:
    """For the end of a run, when replies were empty or cut off."""
    tasks = [task for card in cards for length in card.lengths for task in length.tasks.values() if task.breakdown]
    refused = sum(task.breakdown.refused for task in tasks if task.breakdown)
    empty = sum(task.result.nulls or 0 for task in tasks) - refused
    cut = sum(task.breakdown.wrong["cut_off"] for task in tasks if task.breakdown)
    advice = f"A content filter refused {refused} prompts, which are scored as nulls. " if refused else ""
    if empty or cut:
        advice += (
            f"Empty replies: {empty}. Wrong answers that were cut off: {cut}. If the model reasons or is wordy, "
            "raise --tokens_to_generate, under a new --run_name."
        )
    return advice.strip() or None
