"""Columns of running text, such as reviews, as opposed to names, codes and categories."""

import hashlib
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from singa._core.dtypes import Array
from singa.data._table.columns import Texts

_FEWEST_TEXTS = 20
_NEW_SHARE = 0.2  # of rows whose text no other row has, which is the chance that a new one is new
_WORDS, _CAPITALISED_WORDS = 4, 8  # a text, on average. Names and addresses lie between the two
_TEXTS_JUDGED, _CHARACTERS_JUDGED = 500, 300
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_PUNCTUATION = ".,;:!?()\"'\u2018\u2019\u201c\u201d\u00ab\u00bb\u00bf\u00a1\u2026\u0964\u060c"


@dataclass(frozen=True)
class Prose:
    texts: Texts

    @cached_property
    def keys(self) -> Array:
        """Each row's `key_of`."""
        found: Array = np.array([key_of(text) for text in self.texts.values])[self.texts.places]
        return found

    def by_key(self) -> dict[float, str]:
        return {key_of(text): text for text in self.texts.values if text}


def key_of(text: str) -> float:
    """A number that stands for a text in any table, and that float64 holds. NaN for no text."""
    digest = hashlib.sha256(text.encode()).digest()
    return float(int.from_bytes(digest[:8]) >> 11) if text else np.nan


def is_prose(texts: Texts) -> bool:
    """Whether the texts are seldom repeated, and made of several words."""
    counts = {text: n for text, n in zip(texts.values, texts.counts.tolist(), strict=True) if text}
    alone = sum(n == 1 for n in counts.values())
    if len(counts) < _FEWEST_TEXTS or alone < _NEW_SHARE * sum(counts.values()):
        return False
    some = [text[:_CHARACTERS_JUDGED] for text in list(counts)[:: len(counts) // _TEXTS_JUDGED + 1]]
    words = [word for text in some for word in _words(text)]
    are_names = 2 * sum(word[0].isupper() for word in words) > len(words)
    return len(words) >= len(some) * (_CAPITALISED_WORDS if are_names else _WORDS)


def _words(text: str) -> list[str]:
    """Runs of letters between spaces. In a script without spaces, three letters count as one."""
    pieces = (piece.strip(_PUNCTUATION) for piece in _UNSPACED.sub(" ", text).split())
    return [*filter(_is_word, pieces), *_UNSPACED.findall(text)[::3]]


def _is_word(piece: str) -> bool:
    return bool(piece) and all(unicodedata.category(c)[0] in "LM" or c in "'\u2019" for c in piece)
