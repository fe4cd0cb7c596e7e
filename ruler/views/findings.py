"""A scorecard in words: the verdict's lines, and the notes that qualify it."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from ruler.analysis.gates import Gate, settle_advice
from ruler.analysis.scorecard import LengthCard, Scorecard
from ruler.records import BAR, OFFICIAL_SAMPLES, SINGLE_NEEDLE_TASKS
from ruler.settings import Settings
from ruler.views.blocks import score_text

_HOLDS, _COLLAPSED = 90, 60
_GATE_WORDS = {"pass": "PASS", "fail": "FAIL", "undecided": "CANNOT TELL"}


def verdict_lines(card: Scorecard) -> list[str]:
    """Scripts grep these, so their beginnings never change."""
    lines = [f"claimed length  : {card.claimed}"] if card.claimed else []
    if card.effective_length is None:
        why = "the search has no verdict yet" if card.search else "no official task has a score"
        return [*lines, f"effective length: n/a ({why})", *_search_lines(card)]
    line = f"effective length: {card.effective_length} (largest length with avg >= {card.threshold:g})"
    if card.is_lower_bound:
        line += ", a lower bound: " + (
            "no longer length is shown to fail" if card.search else "the longest length tested passes"
        )
    lines.append(line + (" [screening read]" if card.is_screening else ""))
    if card.cliff:
        lines.append(f"cliff at {card.cliff.length}: avg {_average(card, card.cliff)} drops below the bar")
    for length in card.dips:
        lines.append(f"dip at {length.length}: avg {_average(card, length)} fails, although a longer length passes")
    for length in card.counted:
        if length.too_close and length.interval:
            plain = f"95% interval {length.interval.low:.1f} to {length.interval.high:.1f}"
            spread = "with all the samples that the search may take" if length.searched else plain
            advice = settle_advice(length.samples_to_settle)
            lines.append(f"too close to call at {length.length}: avg {_average(card, length)}, {spread}; {advice}")
    if paper := card.paper_averages:
        lines.append(
            f"paper averages  : avg {paper['avg']:.1f}, wavg inc {paper['wavg_inc']:.1f}, "
            f"wavg dec {paper['wavg_dec']:.1f}"
        )
    return lines + list(_search_lines(card))


def gate_lines(gate: Gate) -> list[str]:
    return [
        f"gate: {_GATE_WORDS[gate.outcome]} ({gate.claim}, at 95% confidence)",
        *(f"  {reason}" for reason in gate.reasons),
    ]


def _average(card: Scorecard, length: LengthCard) -> str:
    return score_text(length.average or 0, card.threshold)


def _search_lines(card: Scorecard) -> Iterator[str]:
    if not (search := card.search):
        return
    # A later run may have overturned either end.
    effective = card.effective_length or 0
    low, high = (
        search["passes"] if search["passes"] <= effective else 0,
        search["fails"] if (search["fails"] or 0) > effective else None,
    )
    bounds = [f"at least {low}" if low else "", f"below {high}" if high else ""]
    yield (
        f"search bracket  : {' and '.join(filter(None, bounds)) or 'nothing is certain yet'} "
        f"({100 * search['confidence']:g}% confidence)"
    )
    saving = f" ({search['full_tokens'] / search['input_tokens']:.1f}x fewer)" if search["input_tokens"] else ""
    yield (
        f"search spent    : {search['input_tokens']:,} input tokens, "
        f"against {search['full_tokens']:,} for the full matrix{saving}"
    )


def notes(card: Scorecard) -> list[str]:
    found = [*_scope_notes(card), *_search_notes(card)]
    grouped: dict[str, list[int]] = {}
    for length in card.lengths:
        for note in _length_notes(card, length):
            grouped.setdefault(note, []).append(length.length)
        found += length.result.manifest.warnings + length.result.manifest.adaptations
    found += [f"At {', '.join(map(str, lengths))}: {note}" for note, lengths in grouped.items()]
    return list(dict.fromkeys(found))


def _scope_notes(card: Scorecard) -> Iterator[str]:
    if card.is_screening:
        has = "all 13 tasks" if card.has_all_tasks else f"{len(card.task_set)} of the 13 tasks"
        has += f", with {card.fewest_samples} samples a task" if card.fewest_samples else ""
        yield f"A screening read: {has}. The {BAR} bar is defined on all 13 with {OFFICIAL_SAMPLES} samples each."
    if card.is_screening or any(length.average is not None and not length.counted for length in card.lengths):
        yield f"To complete it: {completing_command(card)}"
    if card.own_material:
        yield f"Not comparable with published scores: made with {' and '.join(card.own_material)}."


def _search_notes(card: Scorecard) -> Iterator[str]:
    if not (search := card.search):
        return
    yield "The search assumes that scores fall with length: it never looks beyond the first that fails."
    yield from search["notes"]


def _length_notes(card: Scorecard, length: LengthCard) -> Iterator[str]:
    result, manifest = length.result, length.result.manifest
    if manifest.shard:
        yield f"only shard {manifest.shard[0]} of {manifest.shard[1]}. Join the shards with `ruler merge`."
    if manifest.given_up:
        yield f"given up: {manifest.given_up}"
    elif unfinished := [
        task for task in result.tasks.values() if task.answered < len(manifest.indexes(task.entry.requested))
    ]:
        counts = ", ".join(f"{task.name} ({task.answered} of {task.entry.requested})" for task in unfinished)
        yield f"unfinished: {counts}. A score shown for one of these is from an earlier, smaller run."
    if length.average is not None and not length.counted:
        yield (
            f"{len(length.averaged_tasks)} official tasks have a score, "
            f"not the same {len(card.task_set)} as elsewhere, so the verdict leaves it out."
        )
    if any(task.entry.stopped_early for task in result.scored.values()):
        yield "stopped early by a search, so the scores are rough and their intervals only a guide."
    if foreign := [name for name, task in result.tasks.items() if task.entry.made_elsewhere]:
        yield (
            "made elsewhere, with settings unknown: "
            f"{'every task' if len(foreign) == len(result.tasks) else ', '.join(foreign)}."
        )
    if any(task.entry.summary_only and not task.scores for task in result.scored.values()):
        yield "only a summary is left, so intervals assume the widest spread, and wrong answers cannot be sorted."
    if manifest.approximate and result.scored:
        yield f"lengths are approximate: {manifest.approximate}."
    if result.damaged_lines:
        yield f"the reply log has {len(result.damaged_lines)} damaged lines, which are passed over."
    yield from manifest.remarks
    singles = [task.score or 0 for name, task in result.scored.items() if name in SINGLE_NEEDLE_TASKS]
    fallen = [name for name in ("tracing", "aggregation") if length.categories.get(name, 100) < _COLLAPSED]
    if singles and fmean(singles) >= _HOLDS and fallen:
        yield (
            f"single-needle retrieval holds while {' and '.join(fallen)} collapsed: "
            "a needle test alone would miss this."
        )


def token_limit_advice(card: Scorecard) -> str | None:
    """For the end of a run, when replies were empty or cut off."""
    tasks = [task for length in card.lengths for task in length.tasks.values() if task.breakdown]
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


def completing_command(card: Scorecard) -> str:
    manifests = [length.result.manifest for length in card.lengths]
    made_here = next((manifest for manifest in manifests if manifest.settings), None)
    flags: dict[str, Any] = {"url": "URL", "model": card.model.name, "tokenizer_path": "TOKENIZER"}
    if made_here:
        flags = {"url": made_here.endpoints[-1] if made_here.endpoints else None, **made_here.settings}
        flags |= {
            name: made_here.options.get(name) for name in ("run_name", "provider", "api_key_env", "trust_remote_code")
        }
    folder, depth = card.model.folder, len([part for part in card.model.name.split("/") if part])
    spelt_as_typed = folder.name == card.model.name.rpartition("/")[2] or not any(
        task.made_elsewhere for manifest in manifests for task in manifest.tasks.values()
    )
    root = (
        folder.joinpath(*[".."] * depth).resolve()
        if len(folder.parts) < depth
        else folder.parents[depth - 1 if spelt_as_typed else 0]
    )
    flags |= {"result_dir": root, "max_seq_length": ",".join(str(length.length) for length in card.lengths)}
    words, defaults = ["ruler"], Settings()
    for name, value in flags.items():
        if value in (None, [], {}, getattr(defaults, name, None)):
            continue
        value = value["path"] if name != "extra_body" and isinstance(value, dict) else value
        for item in value if isinstance(value, list) else [value]:
            words += (
                [f"--{name}"]
                if item is True
                else [f"--{name}", json.dumps(item) if isinstance(item, dict) else str(item)]
            )
    return shlex.join([*words, "--tasks", "all", "--num_samples", str(OFFICIAL_SAMPLES)])
