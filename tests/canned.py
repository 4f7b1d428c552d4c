"""A scene model whose parses are written by hand, for testing what is done with them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

import compjax as cj
from compjax.models import SceneModel
from compjax.scenes import Node, Parse

SHAPE = (60, 100)


def node(kind, score, top, left, side=10, **points):
    """A square. Each point is (row, column), or for a missing one, (row, column, spread)."""
    parts = {
        name: replace(
            node(name, 0, 0, 0), center=at[:2], present=len(at) == 2, spread=[*at, 0.5][2]
        )
        for name, at in points.items()
    }
    center = (top + (side - 1) / 2, left + (side - 1) / 2)
    return Node(kind, float(score), (top, left, side, side), center, 1.0, parts)


def triangles(objects):
    """Their label image. The later lies in front, so a weak object takes a strong one's pixels."""
    owners = np.zeros(SHAPE, int)
    for number, (top, left, side, _) in enumerate((x.box for x in objects), start=1):
        owners[top : top + side, left : left + side][np.tri(side, dtype=bool)] = number
    return owners


def install(monkeypatch, objects, kinds, points=(), outlined=False):
    """Write m.cjx, and pictures/N.png for each list of `objects`, which the model then finds.

    Boxes that are `like` come first. If `outlined`, an object owns the lower left half of its
    square, with the diagonal.
    """
    Path("pictures").mkdir()
    for index in range(len(objects)):
        Image.new("L", SHAPE[::-1], index).save(f"pictures/{index}.png")
    blob = cj.TemplateMixture.from_templates(np.eye(4, dtype=np.float32)[None])
    cj.save("m.cjx", SceneModel(cj.Grammar({x: cj.Terminal(blob) for x in kinds}), (1.0,)))

    def parse(_, picture, scales=None, threshold=0, n_objects=None, like=(), **__):
        own = objects[round(float(picture.mean()) * 255)]
        kept = own[:n_objects] if n_objects else [x for x in own if x.score > threshold]
        marked = [node(kinds[0], 20, *box[:3]) for box in like]
        kept = [replace(x, probability=1.0) for x in marked] + kept
        return Parse(tuple(kept), (), SHAPE, owners=triangles(kept) if outlined else None)

    def parse_batch(grammar, block, **options):
        return [parse(grammar, picture, **options) for picture in block]

    monkeypatch.setattr(SceneModel, "parse", parse)
    monkeypatch.setattr(SceneModel, "points", points)
    monkeypatch.setattr("compjax.cli.searching.parse_batch", parse_batch)
