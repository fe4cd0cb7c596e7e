"""The strict score of a confusable needle."""

from ruler.suites.hard.names import offers_a_name
from ruler.suites.hard.spellings import UNKNOWN, asserts, offers_a_figure, values_in
from ruler.suites.scoring import AnswerKey, Scorer, cleaned


def _only_value(answer: str, key: AnswerKey) -> float:
    """The right value, whole, and no other needle's. Where there is none to find, no value at all."""
    answer = cleaned(answer)
    invented = UNKNOWN in key.references and (offers_a_figure(answer) or offers_a_name(answer))
    return float(asserts(answer, key.references) and not key.distractors and not invented)


ONLY_VALUE = Scorer("only_value", _only_value, version=2, named=values_in)
