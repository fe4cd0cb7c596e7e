"""Turns a completion into a scored reply, and appends it to the log. It does not care how the completion came."""

import time
from collections import Counter
from dataclasses import replace

from ruler.ask.backend import Rejected, TooLong
from ruler.ask.http.parameters import NO_PREFILL_FIX
from ruler.core.errors import RulerError
from ruler.core.records import Completion, Reply, Sample
from ruler.plan.plan import Plan
from ruler.plan.source import Built
from ruler.record.answers import extract_answer
from ruler.record.count_check import CountCheck
from ruler.record.length_folder import LengthFolder
from ruler.record.manifest import add_once
from ruler.record.reading import score_of
from ruler.suites.scoring import cleaned

_TRUNCATIONS_TO_GIVE_UP = 3


class Recorder:
    def __init__(self, plan: Plan, for_search: bool) -> None:
        self._plan, self._settings, self._for_search = plan, plan.settings, for_search
        framings = {name: plan.prompts.framing(task) for name, task in plan.tasks.items()}
        self._starts_thinking = {name: framing.starts_thinking() for name, framing in framings.items()}
        self._closed_turn_tokens = next(iter(framings.values())).closed_turn_tokens() if plan.prefills else None
        self._checks: dict[int, CountCheck] = {}
        self._truncations: Counter[int] = Counter()

    def reply(self, task: str, built: Built, completion: Completion) -> Reply:
        sample = built.sample
        # Another count than ours may mean that the server renders its template with thinking off.
        as_rendered_here = self._settings.renders_template or completion.input_tokens in (None, sample.prompt_tokens)
        starts_thinking = self._starts_thinking[task] and as_rendered_here
        answer = extract_answer(completion, sample.prompt, self._settings.stop, starts_thinking)
        unscored = Reply(
            task=task,
            index=sample.index,
            answer=answer,
            references=list(sample.references),
            score=0.0,
            prompt_sha256=sample.prompt.sha256,
            length=sample.length,
            prompt_tokens=sample.prompt_tokens,
            query=sample.query,
            depths=list(sample.depths),
            distractors=built.distractors_in(cleaned(answer)),
            raw=None if completion.raw == answer else completion.raw,
            reasoning=completion.reasoning,
            finish_reason=completion.finish_reason,
            refused=completion.filtered,
            input_tokens=completion.input_tokens,
            output_tokens=completion.output_tokens,
            seconds=completion.seconds,
            received=round(time.time(), 3),
            for_search=self._for_search,
            metadata=dict(sample.metadata),
            cached_tokens=completion.cached_tokens,
            cache_write_tokens=completion.cache_write_tokens,
            reasoning_tokens=completion.reasoning_tokens,
        )
        return replace(unscored, score=score_of(unscored, self._plan.tasks[task].scorer))

    def append(self, folder: LengthFolder, sample: Sample, reply: Reply) -> None:
        """Raises a Fault if the server's token count shows that it truncated the prompt."""
        self._check_continued(sample, reply)
        length = folder.manifest.length
        with folder.guard:
            check = self._checks.setdefault(length, CountCheck(length, bool(folder.manifest.approximate)))
            rows = [replace(row, truncated=True) for row in check.truncated(reply)] or [reply]
            for row in rows:
                folder.append(row)
            if warning := check.warning(rows[-1]):
                self._plan.progress.warn(warning)
                add_once(folder.manifest.warnings, [warning])
                folder.save()
            if rows[-1].truncated and not self._settings.allow_truncation:
                self._truncations[length] += len(rows)
                reason = (
                    f"prompts are truncated (the server counted {reply.input_tokens} of {reply.prompt_tokens} tokens). "
                    "Raise its context size or check --tokenizer_path; --allow_truncation scores them anyway"
                )
                raise TooLong(reason) if self._truncations[length] >= _TRUNCATIONS_TO_GIVE_UP else Rejected(reason)

    def _check_continued(self, sample: Sample, reply: Reply) -> None:
        """A server that ignores the request to continue gives itself away by counting a closed turn."""
        extra = self._closed_turn_tokens or 0
        if sample.prompt.prefill and extra > 1 and reply.input_tokens == (sample.prompt_tokens or 0) + extra:
            raise RulerError(
                "The server cannot continue a reply, as --answer_prefix assistant needs: its token count shows that "
                f"it closed the turn and began a new one. {NO_PREFILL_FIX}"
            )
