"""Where sentences end. A simple rule is enough, as it only decides where a needle goes."""

import re

_ABBREVIATIONS = "".join(
    rf"(?<!\b{word}\.)" for word in ("[A-Z]", "Mr", "Ms", "Mrs", "Dr", "St", "vs", r"e\.g", r"i\.e")
)
SENTENCE_END = re.compile(rf"""[.!?।؟]{_ABBREVIATIONS}["'”’)\]]*(?= [^a-z])|[。！？]+[」』”）]*""")


def split_sentences(text: str) -> list[str]:
    """The sentences of a text whose whitespace is collapsed."""
    ends = [match.end() for match in SENTENCE_END.finditer(text)]
    sentences = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, len(text)], strict=True))
    return [sentence for sentence in sentences if sentence]
