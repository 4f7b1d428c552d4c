"""A grammar: the prior over scenes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from jaxtyping import PRNGKeyArray

from compjax.bricks import Backbone, Constraint
from compjax.io.storage import storable
from compjax.scenes.compilation import CompiledKind, compile_kinds, first_templates
from compjax.scenes.kinds import Composition, Kind
from compjax.scenes.sampling import sample_scene
from compjax.scenes.trees import Parse
from compjax.scenes.unrolling import unroll
from compjax.templates import TemplateMixture


@storable("grammar")
@dataclass(frozen=True, eq=False, init=False)
class Grammar:
    """Kinds of bricks, each repeated at every cell of a picture and at every scale.

    A kind that no other names is an *object*. Any other that is on with nothing naming it is
    *clutter*. Bricks of one scale name each other, and two parents may name the same brick.

    Args:
        kinds: Each `Terminal`, `Composition` or `Choice`, by name.

    Raises:
        ValueError: There is a cycle, an unknown kind, a setting out of range, or terminals with
            different front ends. The message names the kind.
    """

    kinds: Mapping[str, Kind]
    compiled: tuple[CompiledKind, ...]

    def __init__(self, kinds: Mapping[str, Kind]) -> None:
        vars(self).update(kinds=dict(kinds), compiled=compile_kinds(kinds))

    @property
    def viewer(self) -> TemplateMixture:
        """One terminal's templates, whose front end all the terminals share."""
        return first_templates(self.compiled)

    @property
    def stride(self) -> int:
        """The distance between places, in pixels at scale 1."""
        return self.viewer.stride

    def unperturbed(self) -> Self:
        """The plain backbone: the same grammar, with each part uniform within its reach."""
        kinds = dict(self.kinds)
        for kind in self.compiled:
            if isinstance(kind.source, Composition):
                pairs = zip(kind.source.parts, kind.rules[0].reach * self.stride, strict=True)
                parts = [replace(part, spread=np.inf, reach=reach) for part, reach in pairs]
                kinds[kind.name] = replace(kind.source, parts=parts, covariance=None)
        return type(self)(kinds)

    def sample(
        self, key: PRNGKeyArray, size: tuple[int, int], objects: Mapping[str, int] | None = None
    ) -> tuple[np.ndarray, Parse]:
        """Draw a picture of `size` at scale 1, and its true parse.

        Objects are rare under the prior, so `objects` can say how many of a kind to place, wholly
        inside the picture. The background is white noise. Under a front end the picture is one
        of cells.
        """
        return sample_scene(key, self, size, objects or {})

    def unroll(self, size: tuple[int, int]) -> tuple[Backbone, list[Constraint]]:
        """Every brick for a tiny picture at scale 1. Their `product_form` is this prior.

        A brick is called `KIND@ROW,COLUMN`, by its cell. Each role has a brick of its own, called
        `KIND@ROW,COLUMN.ROLE`, whose state says which child fills it.
        """
        return unroll(self.compiled, (size[0] // self.stride, size[1] // self.stride))

    def _to_fields(self) -> dict[str, Any]:
        return {"kinds": tuple(self.kinds.items())}

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], attributes: object) -> Self:
        return cls(dict(fields["kinds"]))

    def __repr__(self) -> str:
        objects = [kind.name for kind in self.compiled if kind.is_object]
        listing = ", ".join(objects[:6]) + ", ..." * (len(objects) > 6)
        return f"Grammar({len(self.kinds)} kinds; objects: {listing})"
