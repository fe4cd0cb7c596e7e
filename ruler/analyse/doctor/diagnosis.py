"""The doctor's result: each check's verdict, with what is known of such faults."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from ruler.analyse.doctor.records import Check, Verdict


@dataclass(frozen=True)
class KnownFault:
    kind: str
    name: str
    report: str | None  # a link to a public one


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    evidence: str
    starts_at: int | None
    consistent_with: Sequence[KnownFault]
    remedy: str | None
    reproduce: str | None  # a shell command


@dataclass(frozen=True)
class Diagnosis:
    model: str
    url: str
    window: int | None
    reached: int
    weak_from: int | None
    seconds: int
    lacked_time: bool
    folder: str
    checks: Sequence[Finding]

    @property
    def verdict(self) -> Verdict:
        verdicts = {each.verdict for each in self.checks}
        return "faulty" if "faulty" in verdicts else "unknown" if "unknown" in verdicts else "sound"

    def as_json(self) -> str:
        return json.dumps({"format": 1, "kind": "doctor", "verdict": self.verdict, **asdict(self)}, indent=2) + "\n"


@cache
def _known() -> Any:
    return yaml.safe_load(Path(__file__).with_name("faults.yaml").read_bytes())


def finding_of(check: Check, provider: str, command: str | None) -> Finding:
    faults = [KnownFault(kind, _known()[kind]["name"], _known()[kind].get("report")) for kind in check.kinds]
    remedy = None
    if check.kinds:
        first = _known()[check.kinds[0]]
        remedy = f"{first['remedies'].get(provider) or first['remedies']['any']} {first.get('note', '')}".strip()
    return Finding(check.name, check.verdict, check.text, check.starts_at, faults, remedy, command)
