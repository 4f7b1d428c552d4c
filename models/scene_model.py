"""A grammar with the poses at which it looks: a detector from crops, or older files' landmarks."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from compjax import inference
from compjax.core.images import Images, Picture
from compjax.io.lazy import LazySequence
from compjax.io.storage import storable
from compjax.scenes import Composition, Grammar, Node, Parse, Tracks
from compjax.scenes.chart.lattice import Rotations, searched_poses


@storable("scene_model")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SceneModel:
    """A grammar that was learned from examples, and the poses at which it looks by default.

    Attributes:
        grammar: The prior and the templates.
        scales: Sizes of the object, relative to its usual size in training.
        log_layouts: What an object's other layouts add to the log-odds of its best one. It is
            counted in the object's score.
        rotations: Its angles in degrees anticlockwise, or "any".
        mirror: Whether it may be mirrored.
        swap: Pairs of points that trade names in a mirrored object.
        losses: If its front end was chosen, the name of each candidate and its held-out log-loss.
    """

    grammar: Grammar
    scales: tuple[float, ...] = field(metadata={"static": True})
    log_layouts: float = field(default=0.0, metadata={"static": True})
    rotations: Rotations = field(default=(0.0,), metadata={"static": True})
    mirror: bool = field(default=False, metadata={"static": True})
    swap: tuple[tuple[str, str], ...] = field(default=(), metadata={"static": True})
    losses: tuple[tuple[str, float], ...] = field(default=(), metadata={"static": True})

    def __post_init__(self) -> None:
        if not 0 <= self.log_layouts < np.inf:
            raise ValueError(
                f"log_layouts must be a finite number from 0 up, not {self.log_layouts}"
            )
        searched_poses((1.0,), self.rotations, self.mirror)
        object.__setattr__(self, "scales", tuple(np.ravel(self.scales).tolist()))
        if not isinstance(self.rotations, str):
            object.__setattr__(self, "rotations", tuple(np.ravel(self.rotations).tolist()))

    @property
    def front_end(self) -> Any:
        """The front end that pictures pass through."""
        return self.grammar.front_end

    @property
    def kinds(self) -> tuple[str, ...]:
        """What its objects may be called."""
        return object_kinds(self.grammar)

    @property
    def color(self) -> bool:
        """Whether pictures should be read in colour for it."""
        return sees_color(self.grammar)

    @property
    def points(self) -> tuple[str, ...]:
        """The names of its landmarks. A detector has none: its objects have boxes of their own."""
        wholes = [x for x in self.grammar.kinds.values() if isinstance(x, Composition)]
        roles = (part.role or part.kind for x in wholes if x.size is None for part in x.parts)
        return tuple(dict.fromkeys(roles))

    def parse(
        self,
        image: Picture,
        scales: Sequence[float] | None = None,
        *,
        threshold: float = 0.0,
        rotations: Rotations | None = None,
        mirror: bool | None = None,
        n_objects: int | None = None,
    ) -> Parse:
        """Find the objects in a picture, as `inference.parse` does.

        Args:
            image: Rows and columns, and perhaps channels.
            scales: The sizes to look for, relative to that in training; by default the model's own.
            threshold: What an object must gain over the background, and over its own parts as
                clutter. Below 0 it finds more.
            rotations: The angles to look for, in degrees anticlockwise, or "any"; by default the
                model's own.
            mirror: Whether to look for mirror images too; by default the model's own setting.
            n_objects: The number of objects, if it is known. So many are found, whatever they
                score.

        Returns:
            The objects, best first, and the clutter.
        """
        options: Any = {"rotations": rotations, "mirror": mirror, "n_objects": n_objects}
        search = search_options(self, scales, threshold=threshold, **options)
        return as_the_model_has_it(self, inference.parse(self.grammar, image, **search))

    def posterior(
        self,
        key: PRNGKeyArray,
        image: Picture,
        scales: Sequence[float] | None = None,
        **options: Any,
    ) -> inference.ParsePosterior:
        """Find the best parse of a picture, and by MCMC the probability of each object and part.

        Args:
            key: The source of randomness.
            image: Rows and columns, and perhaps channels.
            scales: The sizes to look for; by default the model's own, as are its other poses.
            **options: Those of `inference.sample_parses`.

        Returns:
            The best parse and its rivals, the chains' diagnostics, and the draws.
        """
        search = search_options(self, scales, **options)
        found = inference.sample_parses(key, self.grammar, image, **search)
        rivals = tuple(_scored(self, node) for node in found.rivals)
        drawn = found.draws
        draws = LazySequence(lambda x: as_the_model_has_it(self, drawn[x]), range(len(drawn)))
        return replace(
            found, parse=as_the_model_has_it(self, found.parse), rivals=rivals, draws=draws
        )

    def track(
        self, frames: Images, scales: Sequence[float] | None = None, **options: Any
    ) -> Tracks:
        """Follow its objects through a film.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`; or a path for that.
            scales: The sizes to look for; by default the model's own, as are its other poses.
            **options: Those of `inference.track`.

        Returns:
            The tracks, best first.
        """
        found = inference.track(self.grammar, frames, **search_options(self, scales, **options))
        renamed = (
            replace(track, stay_nodes=tuple(x and _swapped(self, x) for x in track.stay_nodes))
            for track in found
        )
        return replace(found, tracks=tuple(renamed))

    def __repr__(self) -> str:
        sizes = [f"{x:.3g}" for x in self.scales]
        poses = " to ".join([sizes[0], sizes[-1]]) if len(sizes) > 4 else ", ".join(sizes)
        poses += ", turned" * (self.rotations != (0,)) + ", mirrored" * self.mirror
        seen = f", front end {self.front_end.name}" if self.front_end else ""
        return (
            f"SceneModel({self.grammar!r}, scales {poses}{seen}{' (chosen)' * bool(self.losses)})"
        )


def search_options(
    model: SceneModel, scales: Sequence[float] | None, threshold: float = 0.0, **options: Any
) -> dict[str, Any]:
    """A caller's options for the engine, with the model's own poses."""
    given = {"scales": scales, **options}
    for name in ("scales", "rotations", "mirror"):
        given[name] = getattr(model, name) if given.get(name) is None else given[name]
    return {**given, "threshold": threshold - model.log_layouts}


def as_the_model_has_it(model: SceneModel, parse: Parse) -> Parse:
    """A parse by the model's grammar, with its objects' full scores and their points' names."""
    return replace(parse, objects=tuple(_scored(model, node) for node in parse.objects))


def _scored(model: SceneModel, node: Node) -> Node:
    return replace(_swapped(model, node), score=node.score + model.log_layouts)


def _swapped(model: SceneModel, node: Node) -> Node:
    """The left eye of a mirrored face is called its right."""
    if not (model.swap and node.mirrored):
        return node
    other = dict(model.swap) | {second: first for first, second in model.swap}
    parts = {name: replace(node.parts[other.get(name, name)], kind=name) for name in node.parts}
    return replace(node, parts=parts)


def object_kinds(grammar: Grammar) -> tuple[str, ...]:
    """What a grammar's objects may be called."""
    return tuple(dict.fromkeys(x.name for x in grammar.symbols if x.is_object))


def parts_by_role(node: Node) -> dict[str, Node]:
    """A node's parts and theirs. Of several in one role, the first and highest."""
    below = [parts_by_role(part) for part in reversed(list(node.parts.values()))]
    return {role: part for own in [*below, node.parts] for role, part in own.items()}


def sees_color(grammar: Grammar) -> bool:
    """Whether pictures should be read in colour for a grammar."""
    return grammar.front_end.color if grammar.front_end else grammar.viewer.channels == 3
