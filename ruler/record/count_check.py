"""Compares the server's count of each prompt with ours, to catch truncation and wrong tokenizers."""

from dataclasses import dataclass, field

from ruler.core.records import Reply

_TOLERANCE_TOKENS = 48  # a chat template that we could not see
_TOLERANCE = 0.02
_CLEARLY_CUT = 0.6  # no real tokenizer is that much better than another on these prompts
_FLAT_REPLIES = 8
_FLAT_SPREAD = 16  # prompts closer in size than this may get one count by chance, so it takes more of them


@dataclass
class CountCheck:
    """For one length."""

    length: int
    approximate: bool
    _warned: set[str] = field(default_factory=set)
    _alike: list[Reply] | None = field(default_factory=list)  # so far, while the server's count has not varied
    _stuck_at: int | None = None

    def truncated(self, reply: Reply) -> list[Reply]:
        """The replies, this one or earlier ones too, that this one shows to be clearly truncated."""
        ours, theirs = reply.prompt_tokens, reply.input_tokens
        if not ours or not theirs:
            return []
        if theirs < _CLEARLY_CUT * ours - _TOLERANCE_TOKENS or theirs == self._stuck_at:
            return [reply]
        # A server that keeps a full window of each prompt gives one count, however ours varies.
        varies = bool(self._alike and self._alike[0].input_tokens != theirs)
        if self._alike is None or varies or theirs > ours - _TOLERANCE_TOKENS:
            self._alike = None
            return []
        self._alike.append(reply)
        counts = [other.prompt_tokens or 0 for other in self._alike]
        spread = max(counts) - min(counts)
        if not spread or len(counts) < (_FLAT_REPLIES if spread >= _FLAT_SPREAD else 3 * _FLAT_REPLIES):
            return []
        self._stuck_at = theirs
        return self._alike

    def warning(self, reply: Reply) -> str | None:
        """What to tell the user about this reply's count, each kind once."""
        ours, theirs = reply.prompt_tokens, reply.input_tokens
        tolerance = 3 * _TOLERANCE if self.approximate else _TOLERANCE
        if (
            not ours
            or not theirs
            or (abs(theirs - ours) <= max(_TOLERANCE_TOKENS, tolerance * ours) and not reply.truncated)
        ):
            return None
        if reply.looks_truncated:
            meaning = (
                "the prompt was truncated"
                if reply.truncated
                else "the prompt was truncated, or the tokenizer is far off"
            )
            meaning += ". Raise the server's context size (for Ollama, OLLAMA_CONTEXT_LENGTH)"
        else:
            meaning = "the tokenizer is probably wrong for this model, so lengths are off. Check --tokenizer_path"
        if meaning in self._warned:
            return None
        self._warned.add(meaning)
        return f"At {self.length} the server counted {theirs} prompt tokens where we count {ours}: {meaning}."
