"""One document's filler, drawn as far as it is needed."""

import random
import re
from collections.abc import Iterable, Sequence

from ruler.core.errors import UsageError
from ruler.core.files import well_formed
from ruler.hard_needle.sources import Distractors, short_pieces
from ruler.suites.hard.office_notes import OfficeNotes
from ruler.suites.hard.pools import Fact
from ruler.suites.hard.spellings import values_in

_BATCH = 64
_MOST_USELESS_BATCHES = 100


class Filler:
    """Sentences that name no fact's project or value, and that repeat only when the source runs dry."""

    def __init__(self, source: Distractors, facts: Sequence[Fact], rng: random.Random) -> None:
        self._source, self._rng = source, rng
        self._projects = {fact.project.lower() for fact in facts}
        self._values = [fact.value for fact in facts]
        self._seen: set[str] = set()
        self._run_dry = False
        self.sentences: list[str] = []
        self.starts = [0]  # of each sentence, and of the next one, once they are joined by spaces

    def extend_to(self, characters: int) -> None:
        useless = 0
        while self.starts[-1] <= characters:
            new = list(self._batch())
            if new and not self._run_dry:
                new = [text for text in dict.fromkeys(new) if text not in self._seen]
                self._seen.update(new)
                self._run_dry = not new
            for text in new:
                self.sentences.append(text)
                self.starts.append(self.starts[-1] + len(text) + 1)
            useless = 0 if new else useless + 1
            if useless > _MOST_USELESS_BATCHES:
                raise UsageError(
                    "The distractors give no usable sentence: each is empty, or names a needle's project or value. "
                    "Use other text."
                )

    def _batch(self) -> Iterable[str]:
        drawn = self._source.sample(_BATCH, self._rng)
        if isinstance(self._source, OfficeNotes):
            return drawn
        texts = list(drawn) if isinstance(drawn, Iterable) and not isinstance(drawn, str) else None
        if texts is None or not all(isinstance(text, str) for text in texts):
            raise UsageError(f"distractors.sample(n, rng) must return a list of strings, not {texts or drawn!r:.60}.")
        pieces = [piece for text in texts for piece in short_pieces(" ".join(well_formed(text).split()))]
        # Nearly every batch is harmless as a whole, which takes one search instead of one a sentence.
        return pieces if self._harmless(" ".join(pieces)) else filter(self._harmless, pieces)

    def _harmless(self, text: str) -> bool:
        return self._projects.isdisjoint(re.findall("[a-z]+", text.lower())) and not values_in(text, self._values)
