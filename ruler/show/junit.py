"""A report as JUnit XML, which CI systems display."""

from collections.abc import Iterator, Sequence
from xml.etree import ElementTree

from ruler.analyse.assessment import Assessment
from ruler.analyse.comparison import Comparison
from ruler.analyse.gates import Gate
from ruler.core.files import printable

Case = tuple[str, str, str | None, str, str]  # its class, name, kind of problem, message and details
_PROBLEMS = {"pass": None, "fail": "failure", "undecided": "error"}


def as_junit(models: Sequence[Assessment], comparisons: Sequence[Comparison]) -> str:
    """A test case for each gate. With no gate, there is one for each model and length."""
    gates = [(f"{each.suite.name}.{pair.new.model.name}", pair.gate) for each in comparisons for pair in each.pairs]
    gates += [(f"{each.gated.name}.{each.model.name}", each.gate) for each in models if each.gated]
    return junit_of([_of_gate(name, gate) for name, gate in gates if gate] or list(_of_lengths(models)))


def junit_of(cases: Sequence[Case]) -> str:
    kinds = [kind for _, _, kind, _, _ in cases]
    counts = {"tests": len(cases), "failures": kinds.count("failure"), "errors": kinds.count("error")}
    counts["skipped"] = kinds.count("skipped")
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "ruler", **{k: str(v) for k, v in counts.items()}})
    for owner, name, kind, message, details in cases:
        case = ElementTree.SubElement(suite, "testcase", classname=_text(owner), name=_text(name))
        if kind:
            ElementTree.SubElement(case, kind, message=_text(message)).text = _text(details)
        else:
            ElementTree.SubElement(case, "system-out").text = _text(f"{message}\n{details}".strip())
    ElementTree.indent(root)
    return ElementTree.tostring(root, encoding="unicode", xml_declaration=True) + "\n"


def _of_gate(owner: str, gate: Gate) -> Case:
    return owner, gate.claim, _PROBLEMS[gate.outcome], gate.summary, "\n".join([*gate.reasons, *gate.remarks])


def _of_lengths(models: Sequence[Assessment]) -> Iterator[Case]:
    for card in (card for model in models for card in model.cards):
        for length in card.lengths:
            kind = {True: None, False: "failure", None: "skipped"}[length.passes]
            bar = "" if card.threshold is None else f"; the bar is {card.threshold:.1f}"
            message = f"The average is {length.average:.1f}{bar}." if length.counted else length.doubt or length.state
            yield f"{card.suite.name}.{card.model.name}", f"length {length.length}", kind, message, ""


def _text(text: str) -> str:
    return printable(text).replace("\ufffe", "").replace("\uffff", "")  # XML has no place for these
