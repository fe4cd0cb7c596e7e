"""Each length's verdict on a sheet of questions, by the rule that a search on it has too."""

from collections.abc import Sequence
from dataclasses import replace

from ruler.analyse.bar import CLEARLY_ABOVE, Level
from ruler.analyse.intervals import ALPHA
from ruler.analyse.length_card import LengthCard
from ruler.analyse.sheet_test import Paired


def _paired(card: LengthCard, level: Level) -> Paired:
    pairs = [
        (score, level.each[task][index] if level.each else level.score / 100)
        for task, scores in card.scores.items()
        for index, score in scores.items()
        if not level.each or index in level.each.get(task, ())
    ]
    return Paired([score for score, _ in pairs], [bar for _, bar in pairs])


def beats_chance(baseline: LengthCard, chance: Level) -> bool:
    paired = _paired(baseline, chance)
    return Paired(paired.scores, [bar + CLEARLY_ABOVE / 100 for bar in paired.bars], worst=1).passes(ALPHA)


def judged_on_a_sheet(cards: Sequence[LengthCard], level: Level, baseline: LengthCard | None) -> list[LengthCard]:
    start = baseline.length if baseline else 0
    false_fail = ALPHA / max(1, sum(card.counted and card is not baseline for card in cards))
    judged, is_open = [], False
    for card in cards:
        if card is baseline or not card.counted:
            judged.append(replace(card, passes=True) if card is baseline else card)
            continue
        paired = _paired(card, level)
        if card.searched:
            verdict, too_close = (
                {"pass": True, "fail": False}.get(card.searched.verdict),
                card.searched.verdict == "too_close",
            )
        else:
            verdict = False if paired.fails(false_fail) else True if paired.passes(ALPHA) and not is_open else None
            too_close = verdict is None
        needed = paired.questions_to_settle(ALPHA, false_fail) if too_close else None
        judged.append(replace(card, passes=verdict, too_close=too_close, samples_to_settle=needed))
        is_open |= too_close and card.length > start
    return judged
