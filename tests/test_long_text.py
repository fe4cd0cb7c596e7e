"""Text in parts is hashed and encoded as the joined text would be."""

import hashlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from ruler.core import long_text
from ruler.core.long_text import LongText, to_json

ODD_TEXT = st.text('ab "\\\n\0é€😀\u2028\u2029\x85')


def test_slices_make_no_difference(monkeypatch):
    monkeypatch.setattr(long_text, "_SLICE", 5)

    @settings(max_examples=200)
    @given(st.lists(ODD_TEXT), ODD_TEXT)
    def holds(parts, ending):
        text, whole = LongText(*parts) + ending, "".join(parts) + ending
        assert (str(text), len(text), text.sha256()) == (whole, len(whole), hashlib.sha256(whole.encode()).hexdigest())
        assert [json.loads(line) for line in to_json(text, as_line=True).decode().splitlines()] == [whole]

    holds()


@given(st.lists(ODD_TEXT))
def test_no_value_breaks_a_row(references):
    row = {"outputs": [*references, "a\u2028b"]}
    assert [json.loads(line) for line in to_json(row, as_line=True).decode().splitlines()] == [row]
