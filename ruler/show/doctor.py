"""The doctor's result in each format."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ruler.analyse.doctor.diagnosis import Diagnosis, Finding
from ruler.core.errors import UsageError
from ruler.show.answer import listed
from ruler.show.blocks import Block, Lines, as_markdown, as_text
from ruler.show.junit import Case, junit_of

_WORDS = {"sound": "sound", "faulty": "FAULTY", "unknown": "could not tell"}
_PROBLEMS = {"sound": None, "faulty": "failure", "unknown": "error"}


class DoctorReport:
    """What `ruler.doctor` returns."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self._diagnosis = diagnosis

    @property
    def verdict(self) -> str:
        """`sound`, `faulty` or `unknown`."""
        return self._diagnosis.verdict

    @staticmethod
    def _check_format(format: str) -> None:
        if format not in ("table", "markdown", "json", "junit"):
            raise UsageError(f"The doctor has no format {format}. Use table, markdown, json or junit.")

    def to_dict(self) -> dict[str, Any]:
        return dict(json.loads(self._diagnosis.as_json()))

    def render(self, format: str = "table") -> str:
        self._check_format(format)
        diagnosis = self._diagnosis
        if format == "json":
            return diagnosis.as_json()
        if format == "junit":
            return junit_of([_case(diagnosis.model, each) for each in diagnosis.checks])
        return self._text_with([]) if format == "table" else as_markdown([self._answer(), *self._details()])

    def _text_with(self, lines: Sequence[str]) -> str:
        return as_text([*self._details(), Lines(lines), self._answer()])

    def _details(self) -> Iterator[Block]:
        diagnosis = self._diagnosis
        yield f"{diagnosis.model} at {diagnosis.url}"
        yield Lines(list(map(_line, diagnosis.checks)), verbatim=True)
        for each in diagnosis.checks:
            if each.reproduce:
                yield f"{_WORDS[each.verdict].capitalize()}: {each.check}"
                yield Lines([each.evidence, *_about(each), "To see it again:"])
                yield Lines([each.reproduce], verbatim=True)

    def _answer(self) -> Lines:
        diagnosis = self._diagnosis
        window = f"up to {diagnosis.reached:,} tokens" + (
            f", of a window of {diagnosis.window:,}" if diagnosis.window else ""
        )
        names = {verdict: [each.check for each in diagnosis.checks if each.verdict == verdict] for verdict in _WORDS}
        if diagnosis.verdict == "sound" and diagnosis.weak_from:
            weak = f"The model is weak from about {diagnosis.weak_from:,} tokens, which may hide a fault past that."
            return Lines(["The deployment is sound as far as this model can show.", weak])
        if diagnosis.verdict == "sound":
            return Lines([f"The deployment is sound {window}. The checks took {diagnosis.seconds} s."])
        if diagnosis.verdict == "faulty":
            return Lines([f"The deployment is faulty. These checks failed: {listed(names['faulty'])}."])
        more = " Give it longer with --time." if diagnosis.lacked_time else ""
        if not names["sound"]:
            return Lines([f"Nothing could be checked.{more}"])
        return Lines([f"No fault was found, but these checks could not tell: {listed(names['unknown'])}.{more}"])


def _case(model: str, finding: Finding) -> Case:
    return (
        f"doctor.{model}",
        finding.check,
        _PROBLEMS[finding.verdict],
        finding.evidence,
        "\n".join([*_about(finding), finding.reproduce or ""]),
    )


def _line(finding: Finding) -> str:
    text = "See below." if finding.reproduce else finding.evidence
    return f"{_WORDS[finding.verdict]:<16}{finding.check:<14}{text}"


def _about(finding: Finding) -> list[str]:
    lines = [
        f"It is consistent with {fault.name}" + (f": {fault.report}" if fault.report else ".")
        for fault in finding.consistent_with
    ]
    return [*lines, f"The usual remedy: {finding.remedy}"] if finding.remedy else lines
