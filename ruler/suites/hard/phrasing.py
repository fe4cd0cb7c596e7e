"""The prompts' words, under the names that a --wording file gives them."""

import random
from collections.abc import Mapping

from ruler.suites.hard.pools import Fact
from ruler.suites.hard.spellings import UNKNOWN

_TASK = (
    "Below are some office notes and a question about them. Reply with the value that is asked for and nothing else."
)
_IF_ABSENT = f' If the notes do not give it, reply "{UNKNOWN}".'
_BODY = "\n\nDocument:\n{context}\n\nQuestion: {query}"

# Facts and questions have one form a line. The first is the plain one, and the others are its paraphrases.
_FORMS = {
    "project_code_fact": (
        "Project {key} is filed under the code {value}.",
        "{value} is the code that identifies Project {key}.",
        "Work on Project {key} is booked to code {value}.",
        "The registry lists Project {key} as {value}.",
        "Anyone looking up Project {key} needs its reference, {value}.",
        "The identifier {value} was issued to Project {key}.",
    ),
    "project_code_question": (
        "Which code is Project {key} filed under?",
        "What is Project {key}'s reference code?",
        "Which identifier belongs to Project {key}?",
        "I need to look up Project {key}. What code do I use?",
    ),
    "deadline_fact": (
        "Project {key} is due on {value}.",
        "{value} is the last day to deliver Project {key}.",
        "Project {key} has to be finished by {value}.",
        "The schedule gives Project {key} until {value}.",
        "Delivery of Project {key} is promised for {value}.",
        "By {value}, all work on Project {key} must be complete.",
    ),
    "deadline_question": (
        "On what date is Project {key} due?",
        "What is Project {key}'s deadline?",
        "By which date must Project {key} be done?",
        "I am planning around Project {key}. What is its delivery date?",
    ),
    "budget_fact": (
        "Project {key} has a budget of {value}.",
        "{value} has been set aside for Project {key}.",
        "Project {key} may spend up to {value}.",
        "Finance granted {value} to Project {key}.",
        "Funding for Project {key} comes to {value}.",
        "A total of {value} is there to pay for Project {key}.",
    ),
    "budget_question": (
        "How large is the budget of Project {key}?",
        "How much money does Project {key} have?",
        "What sum was allotted to Project {key}?",
        "I am costing Project {key}. How much can it spend?",
    ),
    "lead_fact": (
        "Project {key} is led by {value}.",
        "{value} is in charge of Project {key}.",
        "Everyone on Project {key} reports to {value}.",
        "The job of running Project {key} went to {value}.",
        "At the head of Project {key} is {value}.",
        "{value} directs the work on Project {key}.",
    ),
    "lead_question": (
        "What is the full name of the person who leads Project {key}?",
        "Who, by full name, runs Project {key}?",
        "Which person heads Project {key}? Give the full name.",
        "I want to write to the lead of Project {key}. What is their full name?",
    ),
}
_DEFAULTS = {
    "template": _TASK + _BODY,
    "template_absent": _TASK + _IF_ABSENT + _BODY,
    "answer_prefix": "\nAnswer:",
    **{name: "\n".join(forms) for name, forms in _FORMS.items()},
}


class Phrasing:
    def __init__(self, paraphrase: bool, wording: Mapping[str, str] | None = None) -> None:
        texts = {name: (wording or {}).get(f"hard_needle.{name}", text) for name, text in _DEFAULTS.items()}
        self.template, self.template_absent = texts["template"], texts["template_absent"]
        self.answer_prefix = texts["answer_prefix"]
        self._forms = {
            name: [line.strip() for line in texts[name].split("\n") if line.strip()][: None if paraphrase else 1]
            for name in _FORMS
        }

    @property
    def varies(self) -> bool:
        return any(len(forms) > 1 for forms in self._forms.values())

    def sentence(self, fact: Fact, rng: random.Random) -> str:
        return self._form(f"{fact.type}_fact", rng).format(key=fact.project, value=fact.value)

    def question(self, fact: Fact, rng: random.Random) -> str:
        return self._form(f"{fact.type}_question", rng).format(key=fact.project)

    def _form(self, name: str, rng: random.Random) -> str:
        # Always one draw, so that paraphrasing changes nothing but the wording.
        return self._forms[name][int(rng.random() * len(self._forms[name]))]
