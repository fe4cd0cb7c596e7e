"""Generated filler about budgets, deadlines, codes and leads. It names no project, person, date or figure."""

import random
import string

_WORDS = {
    "team": "the audit group|the design studio|the field crew|the legal desk|the payroll office|the test lab|"
    "the purchasing unit|the help desk|the records office|the safety board|the sales staff|the night shift|"
    "the training unit|the press office|the workshop|the planning office|the treasury|the warehouse staff|"
    "the tooling group|the review panel|the survey crew|the front office|the archive|the regional branch",
    "person": "a project lead|a new analyst|the duty manager|an outside adviser|a senior planner|the minute taker|"
    "a visiting auditor|the deputy treasurer|one of the sponsors|a contractor|the office manager|a trainee|"
    "a former lead|the scheduler|a budget holder|the code registrar",
    "paper": "budget template|deadline tracker|code register|staffing chart|spending forecast|delivery calendar|"
    "handover note|project index|funding request|milestone list|cost ledger|rota of leads|filing guide|status digest|"
    "expense policy|approval form|supplier list|work plan|project charter|timesheet summary|invoice log|risk table|"
    "meeting agenda|progress chart",
    "kind": "revised|shared|printed|draft|older|annotated|shortened|monthly|combined|archived|translated|provisional",
    "topic": "how budgets are approved|how deadlines are agreed|how project codes are issued|how leads are chosen|"
    "where old project files are kept|who may sign a purchase order|when a milestone counts as met|"
    "how overtime is recorded|why some projects have similar names|what a handover should cover|"
    "how unspent money is reported|who is told about a delay|how a code is looked up|what a lead may delegate|"
    "how travel is booked to a project|which reports the sponsors read|how estimates are checked|"
    "what belongs in a closing report",
    "when": "after lunch|before the weekly call|during the site visit|at the planning session|early in the week|"
    "once the room was free|between two meetings|at short notice|late in the afternoon|ahead of the audit|"
    "after some debate|at the last review|over coffee|before the holidays|on a quiet morning|during the office move",
    "handled": "checked|circulated|tidied|reread|approved|commented on|filed|reformatted|summarised|"
    "asked for|copied|corrected|indexed|presented",
    "verdict": "easy to follow|longer than it needs to be|good enough for now|hard to search|clearer than before|"
    "short of examples|ready to share|in need of an index|useful for newcomers|too finely divided",
    "step": "add a glossary|hold a short workshop|keep a paper copy|collect comments|write a one-page guide|"
    "ask for a second opinion|try a simpler layout|compare notes|book a larger room|take it up again later",
}
_FORMS = (
    "{team} {handled} the {kind} {paper} {when}.",
    "{when}, {person} {handled} the {kind} {paper} for {team}.",
    "{person} asked {team} {topic}, and was shown the {kind} {paper}.",
    "{team} finds the {kind} {paper} {verdict}, and plans to {step}.",
    "{when}, {person} explained to {team} {topic}.",
    "the {kind} {paper} says little about {topic}, so {team} will {step}.",
    "according to {person}, the {paper} kept by {team} is {verdict}.",
    "{person} {handled} the {paper} {when} and called it {verdict}.",
    "a question about {topic} came up {when}, and {person} offered to {step}.",
    "it was {person} who {handled} the {kind} {paper} {when}.",
    "nobody from {team} had seen the {kind} {paper} until {person} {handled} it.",
    "to settle {topic}, {team} agreed {when} to {step}.",
    "the {paper} is {verdict}, but {person} still wants {team} to {step}.",
    "{team} keeps a note on {topic} next to the {kind} {paper}.",
    "having {handled} the {kind} {paper}, {person} suggested that {team} {step}.",
    "there was talk {when} of {topic}, mostly between {person} and {team}.",
    "copies of the {kind} {paper} reached {team} {when}.",
    "if the {paper} proves {verdict}, {team} may {step} {when}.",
)
_CHOICES = {name: words.split("|") for name, words in _WORDS.items()}
_SLOTS = [
    [(text, _CHOICES[name] if name else [""]) for text, name, _, _ in string.Formatter().parse(form)] for form in _FORMS
]


class OfficeNotes:
    """About 50 million different sentences."""

    def sample(self, n: int, rng: random.Random) -> list[str]:
        draw = rng.random  # several times faster than rng.choice
        forms = rng.choices(_SLOTS, k=n)
        texts = ("".join([text + words[int(draw() * len(words))] for text, words in form]) for form in forms)
        return [text[0].upper() + text[1:] for text in texts]
