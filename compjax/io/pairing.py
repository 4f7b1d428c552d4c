"""Telling which segmentation belongs to which image, from their names."""

import re
from collections.abc import Sequence

# What may stand in a segmentation's name where its image's has another word.
_LABEL_WORD = re.compile(r"[ad]?seg.*|.*(label|mask|truth).*|annot.*|gt.*|lbl|manual|msk|roi")
_FIRST_CHANNEL = "0000"  # nnU-Net adds it to the names of images.
# An MRI sequence such as T1w is one word; elsewhere digits stand by themselves.
_WORD = re.compile(r"\bt[12][a-z]*\b|[^\W\d]+|\d+")

Words = tuple[str, ...]


def partners(images: Sequence[tuple[str, str]], labels: Sequence[tuple[str, str]]) -> list[int]:
    """The position among `labels` of each image's segmentation.

    Each is given as its name for messages, and the part of that which tells it from the others.
    Two pair up if those parts are the same, but for words that all the names of one side add.
    """
    keys: list[list[object]] = [[stem for _, stem in side] for side in (images, labels)]
    if set(keys[0]) != set(keys[1]):
        keys = _keys(*([_words(stem) for _, stem in side] for side in (images, labels)))
    image_places, label_places = map(_places, (images, labels), keys)
    for key, place in image_places.items():
        if key not in label_places:
            raise ValueError(
                f"{images[place][0]}: no segmentation has its name; name them alike, as in "
                "NAME.nii and NAME_seg.nii"
            )
    for key, place in label_places.items():
        if key not in image_places:
            raise ValueError(f"{labels[place][0]}: no image has the name of this segmentation")
    return [label_places[key] for key in image_places]


def _words(stem: str) -> Words:
    return tuple(_WORD.findall(stem.casefold().replace("_", " ")))


def _keys(images: list[Words], labels: list[Words]) -> list[list[object]]:
    in_images, in_labels = _in_all(images), _in_all(labels)
    added = [in_images - in_labels, in_labels - in_images]
    if all(added) and not any(map(_LABEL_WORD.fullmatch, added[1])):  # As train_1 and test_1.
        added = [set(), set()]
    if all(name[-1:] == (_FIRST_CHANNEL,) for name in images):
        images = [name[:-1] for name in images]
    return [
        [tuple(word.lstrip("0") for word in name if word not in own) or name for name in side]
        for side, own in zip((images, labels), added, strict=True)
    ]


def _in_all(names: list[Words]) -> set[str]:
    """The words that every name has. A number is never dropped, since it may be a subject's."""
    return {word for word in set.intersection(*map(set, names)) if not word.isdecimal()}


def _places(named: Sequence[tuple[str, str]], keys: list[object]) -> dict[object, int]:
    places: dict[object, int] = {}
    for place, key in enumerate(keys):
        if (first := places.setdefault(key, place)) != place:
            raise ValueError(
                f"{named[place][0]}: its name is too like {named[first][0]} to pair them by name"
            )
    return places
