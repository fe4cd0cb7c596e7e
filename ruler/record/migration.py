"""All that is known of folders in format 1. They are read as format 2, and become that when a job first writes to them.

Format 1 kept each reply and its score in one row of `pred/replies.ndjson`. Its earliest folders lack some fields.
"""

import contextlib
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson

from ruler.core.checks import as_record
from ruler.core.errors import RulerError
from ruler.core.files import replacing, write_whole
from ruler.core.records import Expense, Reply
from ruler.core.secrets import without_secrets
from ruler.cost.spending import lost_tokens
from ruler.plan.tokenizer_choice import CALIBRATED_KINDS, TokenizerChoice, is_openai_model
from ruler.record.layout import LengthPaths
from ruler.record.log import LogContent, LogRow, Withdrawal, as_line, lines_in, parse_log, rows_of
from ruler.record.manifest import FORMAT, Manifest
from ruler.record.nvidia.reading import first_row, score_file_hashes
from ruler.record.search_file import load_search
from ruler.suites.catalog import SUITES, built_in_families, suite_of
from ruler.suites.haystacks import UNEVEN
from ruler.text.reasoning import is_misfiled, reasoning_format

_OLD_FORMAT = 1
# What a folder was made with if it is older than the setting. These are not today's defaults, which may change.
_OLD_DEFAULTS: list[dict[str, Any]] = [
    {
        "mode": "chat",
        "tokenizer_path": None,
        "tokenizer_type": "hf",
        "random_seed": 42,
        "answer_prefix": "user",
        "chat_template": False,
        "chat_template_file": None,
        "margin": 0.0,
        "haystack": None,
        "wording": None,
    },
    {
        "model": None,
        "temperature": 0.0,
        "top_p": 1.0,
        "top_k": None,
        "tokens_to_generate": None,
        "stop": [],
        "extra_body": {},
        "backend": "http",
        "dtype": None,
    },
]
_WARNING_KINDS = {
    "the replies show that it reads more": "undercounted",
    "the prompt was truncated": "truncated",
    "the prompt is over its length": "over_length",
}
_MADE_BY = "made by an earlier ruler, which "
_AFRESH = "Run again with a new --run_name."


def old_manifest(paths: LengthPaths) -> Manifest | None:
    """The manifest in today's form, or None if the folder is not an old one."""
    if (content := _old_content(paths)) is None:
        return None
    evens_depths, hashes = content.pop("evens_depths", False), content.pop("score_files", None)
    tasks = content["tasks"] if isinstance(content.get("tasks"), dict) else {}
    entries = {name: entry for name, entry in tasks.items() if isinstance(entry, dict)}
    no_turn = [name for name, entry in entries.items() if entry.get("continues_turn") is None]
    for name in no_turn:
        entries[name]["continues_turn"] = False
    if hashes is None:  # all three score files lay beside the log, and were ours
        hashes = score_file_hashes(paths) if paths.has_replies else {}
    manifest = as_record(Manifest, content | {"format": FORMAT, "score_files": hashes}, paths.manifest)
    manifest.settings = _with_defaults(manifest.settings)
    manifest.tokenizer = manifest.tokenizer or _tokenizer_of(manifest)
    warnings = content["warnings"] if isinstance(content.get("warnings"), list) else []
    manifest.count_warnings = {_kind_of(str(warning)): str(warning) for warning in warnings}
    _mark_misplaced_prefix(paths, manifest, no_turn)
    for entry in manifest.tasks.values():  # other passages could give the answer away, and files were read otherwise
        entry.outdated = entry.suite == "documents"
    if not evens_depths:
        _mark_bunched_needles(paths, manifest)
    return manifest


def old_log(paths: LengthPaths) -> LogContent | None:
    """None if the folder has a log of its own. One that has lost its log gets it back from the same file."""
    return parse_log(_log_lines(paths), paths.replies) if _has_old_log(paths) else None


def migrate(paths: LengthPaths) -> None:
    """Call it with the folder locked. The manifest goes last, so after a kill the folder is wholly in one format."""
    manifest = old_manifest(paths)
    if _has_old_log(paths):
        if paths.replies.exists():
            with replacing(paths.log) as file:
                file.writelines(_log_lines(paths))
        else:
            paths.log.unlink(missing_ok=True)
    if manifest:
        write_whole(paths.manifest, manifest.as_json())


def unlisted_losses(model_folder: Path, billed: Sequence[Reply | Expense]) -> list[Expense]:
    """Of a search's lost requests, the earliest release kept only the sum, in the search's file."""
    found = []
    for search in filter(None, (load_search(model_folder, suite) for suite in SUITES)):
        own = [each for each in billed if each.for_search and each.task in search.tasks]
        read, written = (max(0, a - b) for a, b in zip(search.lost_tokens, lost_tokens(own), strict=True))
        if (read or written) and search.tasks:
            found.append(Expense(min(search.tasks), 0, 0, 0, read, None, None, written, is_lost=True, for_search=True))
    return found


def _old_content(paths: LengthPaths) -> dict[str, Any] | None:
    """A manifest that is missing or damaged is left to today's reader, which says what is wrong."""
    with contextlib.suppress(FileNotFoundError, ValueError, TypeError, KeyError, RecursionError):
        content: dict[str, Any] = json.loads(paths.manifest.read_bytes())
        if content["format"] == _OLD_FORMAT:
            return content
    return None


def _has_old_log(paths: LengthPaths) -> bool:
    return _old_content(paths) is not None or (paths.replies.exists() and not paths.log.exists())


def _log_lines(paths: LengthPaths) -> Iterator[bytes]:
    """A line that cannot be read stays as it is."""
    prefills = _prefilled_tasks(paths)
    for number, line in enumerate(lines_in(paths.replies), start=1):
        try:
            rows = _rows(orjson.loads(line), f"{paths.replies}, line {number},", prefills)
        except (ValueError, TypeError, KeyError):
            yield line
        else:
            yield from map(as_line, rows)


def _rows(fields: dict[str, Any], where: str, prefills: Collection[str]) -> list[LogRow]:
    if fields["format"] > FORMAT:
        raise RulerError(f"{where} is from a newer ruler. Upgrade ruler.")
    if "withdrawn" in fields:
        return [as_record(Withdrawal, fields, where)]
    echoed = fields.get("echoed")
    reply = as_record(Reply, fields | {"echoed": echoed or 0}, where)
    if echoed is not None:
        return rows_of(reply)
    if reply.task in prefills and is_misfiled(reply.text, reply.reasoning, reply.finish_reason):
        return rows_of(replace(reply, raw=reply.reasoning))
    # The row does not say how much was an echo, but what it left out before its answer was rightly left out.
    return rows_of(replace(reply, echoed=_start_of(reply.answer, reply.text)))


def _start_of(answer: str, text: str) -> int:
    if not answer.strip():
        return len(text)
    return len(text) - len(answer) if text.endswith(answer) else max(0, text.find(answer))


def _prefilled_tasks(paths: LengthPaths) -> set[str]:
    content = _old_content(paths) or {}
    with contextlib.suppress(TypeError, KeyError, AttributeError):  # the manifest's reader names the damage
        suites, usual = content.get("suites", {}), content["settings"]
        return {
            name
            for name, entry in content["tasks"].items()
            if (usual | suites.get(suite_of(entry["category"]).name, {})).get("answer_prefix") == "assistant"
        }
    return set()


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    for defaults in _OLD_DEFAULTS:
        if not settings.keys().isdisjoint(defaults):  # else they are unknown, as after `ruler generate`
            settings = settings | {name: value for name, value in defaults.items() if name not in settings}
    if "extra_body" in settings:  # it may hold what is now taken for a secret
        settings["extra_body"] = without_secrets(settings["extra_body"])
    return settings


def _tokenizer_of(manifest: Manifest) -> TokenizerChoice | None:
    """From the settings that led to it."""
    kind, path, model = (manifest.settings.get(name) for name in ("tokenizer_type", "tokenizer_path", "model"))
    if not (manifest.tokenizer_sha256 and kind):
        return None
    if path or kind in CALIBRATED_KINDS:
        return TokenizerChoice(kind, path)
    is_openai = kind == "hf" and manifest.settings.get("backend") != "hf" and is_openai_model(model or "")
    return TokenizerChoice("openai" if is_openai else kind, model) if model else None


def _kind_of(warning: str) -> str:
    return next((kind for words, kind in _WARNING_KINDS.items() if words in warning), "wrong_tokenizer")


def _replies_of(paths: LengthPaths, names: Iterable[str]) -> list[Reply]:
    replies = parse_log(_log_lines(paths), paths.replies).replies
    return [reply for name in names for reply in replies[name].values()]


def _mark_misplaced_prefix(paths: LengthPaths, manifest: Manifest, names: Iterable[str]) -> None:
    """The prefix was put after the opening of a new turn, even where the template opens the reasoning there."""
    known = reasoning_format()
    for name in manifest.generated_here.keys() & names:
        entry = manifest.tasks[name]
        settings = manifest.settings_of(entry.suite)
        if not (settings.get("chat_template") and settings.get("answer_prefix") == "assistant"):
            continue
        prompt = str(first_row(paths.data(name)).get("input", ""))
        closes_reasoning = any(known.split(reply.text).closed for reply in _replies_of(paths, [name]))
        entry.unverified = (
            f"{_MADE_BY}put the answer prefix where this chat template opens the reasoning or expects a header"
        )
        if known.cannot_be_answered_after(prompt) or closes_reasoning:
            entry.doubt = f"an earlier ruler put the answer prefix inside the reasoning or before a header. {_AFRESH}"
        elif not prompt:
            entry.caution = (
                "made by an earlier ruler. If the template opens the reasoning, the answer prefix lay in it, and the "
                f"scores are not the model's. {_AFRESH}"
            )


def _mark_bunched_needles(paths: LengthPaths, manifest: Manifest) -> None:
    """Needles in a user's text were placed by counting sentences. That text is not at hand, so the depths must tell."""
    families = built_in_families()
    entries = {
        name: entry
        for name, entry in manifest.generated_here.items()
        if entry.family in families and families[entry.family]._hides_in_running_text(entry.args)
    }
    if not (manifest.settings.get("haystack") and entries):
        return
    if not (depths := sorted(depth for reply in _replies_of(paths, entries) for depth in reply.depths)):
        return
    # Kolmogorov's distance from an even spread, and the most that luck would give.
    distance = max(abs(depth - (place + 0.5) / len(depths)) for place, depth in enumerate(depths))
    by_luck = 1.36 / math.sqrt(len(depths))
    for entry in entries.values():
        entry.unverified = f"{_MADE_BY}placed needles by counting sentences. In this --haystack that bunches them"
        if distance > max(UNEVEN, by_luck):
            entry.doubt = f"an earlier ruler placed the needles by counting sentences, which bunched them. {_AFRESH}"
        elif by_luck > 2 * UNEVEN:
            entry.caution = (
                "an earlier ruler placed the needles by counting sentences, which bunches them in a text with logs or "
                "tables. These samples are too few to tell."
            )
