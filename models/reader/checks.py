"""Checking the crops, alphabet and formats that `fit_reader` is given, and their defaults."""

import string
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from compjax.core.images import Images, as_grey
from compjax.models.reader.model import as_unit_grey
from compjax.models.reader.strings import MAX_LENGTH, SLOTS
from compjax.templates import ImageError

MAX_ALPHABET = 256

_USUAL_LENGTHS = range(4, 9)  # Of a plate's text, if neither texts nor a format say.


def checked_crops(
    crops: Images | None, texts: Sequence[str] | None
) -> tuple[list[np.ndarray], list[str]]:
    """The crops in grey, and their texts without spaces."""
    if crops is None and texts is None:
        return [], []
    if crops is None or texts is None:
        raise ValueError("give both crops and texts, or neither to learn from fonts alone")
    if isinstance(texts, str) or not all(isinstance(text, str) for text in texts):
        raise TypeError("texts must be a list that holds a string for each crop")
    pictures, texts = list(map(as_unit_grey, as_grey(crops))), ["".join(x.split()) for x in texts]
    if len(pictures) != len(texts):
        raise ValueError(f"{len(pictures)} crops do not match {len(texts)} texts")
    for index, text in enumerate(texts):
        if not 0 < len(text) <= MAX_LENGTH:
            raise ImageError(index, f"its text, {text!r}, must have 1 to {MAX_LENGTH} characters")
    return pictures, texts


def checked_alphabet(alphabet: str | None, texts: list[str], examples: Mapping[str, object]) -> str:
    """The distinct characters to learn; by default those of the texts and the examples."""
    if not all(isinstance(name, str) and len(name) == 1 for name in examples):
        raise ValueError("each key of examples must be one character")
    if alphabet is None:
        alphabet = "".join(sorted({*"".join(texts), *examples}))
        alphabet = alphabet or string.digits + string.ascii_uppercase
    alphabet = "".join(dict.fromkeys("".join("".join(alphabet).split())))
    if not 0 < len(alphabet) <= MAX_ALPHABET:
        raise ValueError(f"an alphabet has 1 to {MAX_ALPHABET} characters, not {len(alphabet)}")
    if unknown := "".join(sorted(set("".join(texts)) - set(alphabet))):
        raise ValueError(f"the texts hold {unknown!r}, which the alphabet lacks")
    return alphabet


def checked_formats(
    format: str | Sequence[str] | None, alphabet: str, texts: list[str]
) -> dict[str, float]:
    """Each format's probability, from the texts that follow it and one more."""
    if format is None:
        lengths = [len(text) for text in texts] or _USUAL_LENGTHS
        format = ["?" * length for length in range(min(lengths), max(lengths) + 1)]
    patterns = [format] if isinstance(format, str) else format
    counts = Counter({"".join(x.split()): 1 for x in patterns})
    for pattern in counts or [""]:
        if not 0 < len(pattern) <= MAX_LENGTH or set(pattern) - set(SLOTS):
            raise ValueError(f"a format is 1 to {MAX_LENGTH} of L, D and ?, not {pattern!r}")
        for symbol in pattern:
            if not any(map(SLOTS[symbol], alphabet)):
                raise ValueError(f"the alphabet has nothing for the {symbol} in {pattern!r}")
    for index, text in enumerate(texts):
        followed = [
            pattern
            for pattern in counts
            if len(pattern) == len(text)
            and all(SLOTS[s](x) for s, x in zip(pattern, text, strict=True))
        ]
        if not followed:
            raise ImageError(index, f"its text, {text!r}, does not follow {' or '.join(counts)}")
        counts.update(followed)
    return {pattern: count / counts.total() for pattern, count in counts.items()}
