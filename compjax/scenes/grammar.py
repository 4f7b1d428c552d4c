"""A grammar: the prior over scenes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from compjax.bricks import Backbone, Constraint
from compjax.core.images import ImageError, Images
from compjax.core.poses import Pose
from compjax.core.pytrees import is_traced
from compjax.front_ends.base import AbstractFrontEnd
from compjax.io.storage import Supplied, storable
from compjax.io.validation import whole_number
from compjax.scenes.chart.lattice import Lattice, Rotations, searched_poses
from compjax.scenes.chart.layouts import Summation
from compjax.scenes.chart.pictures import as_batches, prepared
from compjax.scenes.chart.tiling import lay_out
from compjax.scenes.constraints.constraining import (
    observed_values,
    possible_values,
    restored,
    stored_fields,
)
from compjax.scenes.constraints.factors import Factors, symbol_bounds
from compjax.scenes.constraints.limits import USUAL_SWEEPS
from compjax.scenes.constraints.unrolling import unroll
from compjax.scenes.constraints.updating import obeying, redrafted
from compjax.scenes.drawing.films import sample_film
from compjax.scenes.drawing.sampling import sample_scene
from compjax.scenes.freeing import unconstrained
from compjax.scenes.likelihood import NO_DRAW_OBEYS, log_ratios
from compjax.scenes.results.nodes import Parse
from compjax.scenes.results.tracks import Tracks
from compjax.scenes.results.translator import Translator
from compjax.scenes.writing.conventions import USUAL, Conventions
from compjax.scenes.writing.kinds import Composition, Kind, terminals_of
from compjax.scenes.writing.motion import Motion, checked_motion
from compjax.scenes.writing.room import with_room
from compjax.scenes.writing.symbols import Symbol, largest_radius, reaches
from compjax.scenes.writing.tables import Geometry, Tables, tabulate
from compjax.scenes.writing.viewer import Viewer, viewer_of
from compjax.scenes.writing.weights import Structure, structure_of


@storable("grammar")
@jax.tree_util.register_pytree_with_keys_class
@dataclass(frozen=True, eq=False, init=False)
class Grammar:
    """A scene grammar: a prior over the interpretations of a picture, written in kinds of bricks.

    Each kind is repeated at every place, scale, angle and mirroring in a picture. A kind that no
    other names is an *object*. Any other that is on with nothing naming it is *clutter*. Two
    parents may name the same brick.

    It is a pytree whose leaves are the numbers of its `kinds`. Its structure is static: the names,
    each part's window of places, and each terminal's weight. For an optimiser, use
    `unconstrained`. In a NumPyro model, it may be built from sampled presences, weights, spreads
    and covariances, if parts with such spreads have a `reach`.

    Args:
        kinds: Each `Terminal`, `Composition` or `Choice`, by name.
        conventions: The numbers that kinds leave unsaid, such as the default `p_on`.

    Raises:
        ValueError: There is a cycle, an unknown kind, a setting out of range, or terminals with
            different front ends. The message names the kind.
    """

    kinds: Mapping[str, Kind]
    structure: Structure
    factors: Factors | None
    geometry: Geometry | None

    def __init__(self, kinds: Mapping[str, Kind], conventions: Conventions = USUAL) -> None:
        vars(self).update(vars(self.assembled(structure_of(kinds, conventions), kinds)))

    @classmethod
    def assembled(
        cls,
        structure: Structure,
        kinds: Any,
        factors: Factors | None = None,
        geometry: Geometry | None = None,
    ) -> Self:
        """One from its fields, unchecked. A `geometry` overrides that of the structure."""
        grammar = object.__new__(cls)
        if isinstance(kinds, Mapping):  # JAX sorts a dict by its keys.
            kinds = {name: kinds[name] for name in structure.names}
        vars(grammar).update(kinds=kinds, structure=structure, factors=factors, geometry=geometry)
        return grammar

    def with_factors(self, factors: Factors) -> Self:
        """The same with other factors, for the same constraints."""
        return self.assembled(self.structure, self.kinds, factors, self.geometry)

    @property
    def symbols(self) -> tuple[Symbol, ...]:
        """Its kinds at each pose that they can have as parts."""
        return self.structure.symbols

    @property
    def conventions(self) -> Conventions:
        """The numbers that its kinds leave unsaid."""
        return self.structure.conventions

    @property
    def constraints(self) -> tuple[Constraint, ...]:
        """The constraints that `inference.perturb` gave it. `Grammar(grammar.kinds)` has none."""
        return () if self.factors is None else self.factors.constraints

    @property
    def viewer(self) -> Viewer:
        """How all its terminals see a picture."""
        return viewer_of(terminals_of(self.kinds))

    @property
    def front_end(self) -> AbstractFrontEnd | None:
        """What a picture passes through before any terminal sees it."""
        return self.viewer.front_end

    @property
    def stride(self) -> int:
        """The distance between places, in pixels at scale 1."""
        return self.viewer.stride

    @property
    def weights(self) -> dict[str, float]:
        """What each terminal kind's log-ratio is multiplied by, for its usual overlap.

        Where objects share a kind, each has a weight of its own, and this is the least,
        which clutter has.
        """
        pairs = zip(self.symbols, self.structure.overlaps, strict=True)
        return {x.name: usual.weight for x, usual in pairs if x.is_plain and not x.edges}

    def log_ratio(
        self,
        pictures: Images,
        scales: Sequence[float] = (1.0,),
        *,
        rotations: Rotations = (0.0,),
        mirror: bool = False,
        draws: int | None = None,
        with_error: bool = False,
    ) -> Any:
        """The evidence that each picture holds one object somewhere. It works under `jax.grad`.

        It is the mean of the likelihood ratio over the object's kinds, poses and trees, under the
        prior with its constraints and correlations, and has no `p_on`. It is exact if what those
        read can be listed, and otherwise an estimate from fixed random numbers.

        Args:
            pictures: An array with a leading batch axis, or a list of arrays of different sizes.
                The masked pixels of a NumPy masked array give no evidence.
            scales: The sizes that the object may have, relative to the grammar's own.
            rotations: Its angles in degrees anticlockwise, or "any".
            mirror: Whether it may be mirrored.
            draws: Estimate it from this many trees. By default 256, if it cannot be exact.
            with_error: Whether to give each one's standard error too, which is 0 if it is exact.

        Returns:
            log P(picture | one object) - log P(picture | background), for each picture; or with
            `with_error`, those and their standard errors.
        """
        summation = Summation.of(self.symbols, self.tables)
        if draws is not None:
            summation = Summation(draws=whole_number("draws", draws))
        poses, indices, found = self.poses(scales, rotations, mirror), [], []
        for own, batch in as_batches(pictures, self.viewer):
            lattice = self.lattice(batch.shape[1:3], poses, exact=True)
            seen = prepared(self.viewer, batch, exact=True)
            indices.append(own)
            found.append(log_ratios(self.tables, seen, lattice, summation))
        if len(found) > 1:
            order = np.argsort(np.concatenate(indices))
            found = [jax.tree.map(lambda *x: jnp.concatenate(x)[order], *found)]
        values, errors = found[0]
        if summation.draws and not with_error and not is_traced(errors) and np.isinf(errors).any():
            raise ImageError(int(np.argmax(errors)), f"{NO_DRAW_OBEYS}; ask for more draws")
        return (values, errors) if with_error else values

    def with_targets(
        self,
        targets: Sequence[Any] | None = None,
        kinds: Mapping[str, Kind] | None = None,
        *,
        sweeps: int = USUAL_SWEEPS,
    ) -> Self:
        """Change the targets of its constraints, or its other numbers, and meet the targets again.

        Any of them may be traced, as when they have priors in NumPyro. It takes a fixed number of
        sweeps under the rule "scaling", so that `jax.grad` applies, and asserts nothing.

        Args:
            targets: One for each constraint: a table, or a distribution where the first was one.
                By default they stay.
            kinds: Some of its kinds by name, with other numbers.
            sweeps: Take twice the `steps` that `inference.perturb` needed.

        Returns:
            The grammar that obeys them.
        """
        if unknown := [name for name in kinds or {} if name not in self.kinds]:
            raise ValueError(f"the grammar has no kind {unknown[0]!r}")
        if targets is not None and not hasattr(targets, "__len__"):
            raise ValueError("targets must be a list, with one for each constraint")
        draft = redrafted(self, {**self.kinds, **(kinds or {})}, targets)
        return obeying(draft, whole_number("sweeps", sweeps))

    def unconstrained(self) -> tuple[Any, Callable[[Any], Self]]:
        """Its numbers as free parameters, for optax or any other optimiser.

        They are its offsets, spreads, covariances, presences, weights and targets, its mixtures'
        templates and laws, and the parameters of an `Evidence`. A presence of 1 and a target of 0
        stay so. Each reach is fixed, and an offset stays within it of where it is now, or does not
        move if some constraint reads offsets. Under a trace, the weights for overlap stay too.

        Returns:
            A pytree of arrays, and a function from any finite such pytree to a valid grammar that
            obeys its constraints.
        """
        return unconstrained(self)

    def unperturbed(self) -> Self:
        """Drop the perturbations, to leave the Markov backbone P0.

        Returns:
            A grammar with no constraints, in which each part is uniform within its reach.
        """
        kinds = dict(self.kinds)
        for name, kind in self.kinds.items():
            if isinstance(kind, Composition):
                whole_cells = np.ceil(reaches(kind) / self.stride - 1e-9) * self.stride
                pairs = zip(kind.parts, whole_cells, strict=True)
                parts = [replace(part, spread=np.inf, reach=reach) for part, reach in pairs]
                kinds[name] = replace(kind, parts=parts, covariance=None)
        return type(self)(kinds, self.conventions)

    def sample(
        self,
        key: PRNGKeyArray,
        size: tuple[int, int],
        objects: Mapping[str, int] | None = None,
        *,
        scales: Sequence[float] = (1.0,),
        rotations: Rotations = (0.0,),
        mirror: bool = False,
        overhang: bool = True,
    ) -> tuple[np.ndarray, Parse]:
        """Draw a picture and its true parse, from the model that `inference.parse` scores.

        The centre of every brick lies in the picture. Roots that are asked for keep clear of each
        other while there is room, and those that come by chance may overlap by up to half. The
        background is white noise. Under a front end the picture is one of cells.

        Args:
            key: The source of randomness.
            size: The picture's rows and columns.
            objects: How many of some kinds to place, since objects are rare under the prior. Other
                kinds come by their `p_on`.
            scales: The sizes to draw from.
            rotations: The angles to draw from, or "any".
            mirror: Whether to mirror half of the roots.
            overhang: Whether boxes may cross the picture's edge, as they may under the prior.

        Returns:
            The picture, and the parse that made it.
        """
        poses = self.poses(scales, rotations, mirror)
        engine = self.roomy_tables, self.translator
        return sample_scene(key, *engine, size, objects or {}, poses, overhang)

    def sample_film(
        self,
        key: PRNGKeyArray,
        size: tuple[int, int],
        n_frames: int,
        objects: Mapping[str, int],
        *,
        motion: Motion | None = None,
        starts: Float[ArrayLike, "object 4"] | None = None,
        scales: Sequence[float] = (1.0,),
        rotations: Rotations = (0.0,),
        mirror: bool = False,
    ) -> tuple[np.ndarray, Tracks]:
        """Draw a film and its true tracks. Each frame draws its noise afresh, and parts sway.

        Args:
            key: The source of randomness.
            size: A frame's rows and columns.
            n_frames: The number of frames.
            objects: How many of some kinds there are in the first.
            motion: How they move; by default, `Motion()`.
            starts: Each one's first row and column, and its velocity; by default random.
            scales: The sizes that they may have.
            rotations: Their angles, or "any".
            mirror: Whether to mirror half of them.

        Returns:
            The frames along a first axis, and the tracks in the order of `objects`.
        """
        poses, motion = self.poses(scales, rotations, mirror), checked_motion(motion or Motion())
        engine = self.tables, self.translator
        return sample_film(key, *engine, size, n_frames, objects, poses, motion, starts)

    def track(self, frames: Images, scales: Sequence[float] = (1.0,), **options: Any) -> Tracks:
        """Follow its objects through a film.

        Args:
            frames: Pictures of one size, such as those of `io.read_frames`.
            scales: The sizes to look for, relative to the grammar's own.
            **options: Those of `inference.track`.

        Returns:
            The tracks, best first.
        """
        from compjax.inference.tracking.multi_object import track  # It is a layer above.

        return track(self, frames, scales, **options)

    def unroll(self, size: tuple[int, int]) -> tuple[Backbone, list[Constraint]]:
        """Write the grammar out as explicit bricks, for a tiny picture at scale 1.

        A brick is called `KIND@ROW,COLUMN`, by its cell. Each role has a brick of its own, called
        `KIND@ROW,COLUMN.ROLE`, whose state says which child fills it.

        Args:
            size: The picture's rows and columns, in pixels.

        Returns:
            A backbone with every brick, and constraints. Their `product_form` is this prior.

        Raises:
            ValueError: The grammar has `constraints`, or is too large to unroll at this size.
        """
        if self.constraints:
            raise ValueError("a grammar with constraints cannot be unrolled")
        cells = (size[0] // self.stride, size[1] // self.stride)
        # Objects that share a kind must name the same bricks, however they weigh them.
        shared = type(self)(self.kinds, replace(self.conventions, weights_by_object=False))
        return unroll(self.kinds, shared.symbols, shared.tables, cells)

    @cached_property
    def tables(self) -> Tables:
        """The grammar as the engine takes it."""
        tables: Any = tabulate(self.kinds, self.structure)
        if self.geometry is not None:
            tables = self.geometry.imposed(tables)
        if self.factors is None:
            return tables
        bounds = symbol_bounds(self.factors, self.symbols, tables.symbols.kind)
        return replace(
            tables, symbols=tables.symbols._replace(log_bound=bounds), factors=self.factors
        )

    @cached_property
    def roomy_tables(self) -> Tables:
        """`tables`, padded if the grammar is small, so that it shares programs with its edits."""
        return with_room(self.tables)

    @property
    def translator(self) -> Translator:
        """What turns the engine's trees into nodes, and back."""
        return Translator(self.kinds, self.symbols, self.stride)

    def poses(
        self, scales: Sequence[float], rotations: Rotations, mirror: bool
    ) -> tuple[Pose, ...]:
        """The levels of a search."""
        return searched_poses(scales, rotations, mirror, largest_radius(self.symbols))

    def lattice(
        self, shape: Sequence[int], poses: tuple[Pose, ...], exact: bool = False
    ) -> Lattice:
        """Those levels over a picture."""
        least = tuple((np.min([symbol.extent for symbol in self.symbols], axis=0) - 1).tolist())
        on_pixels = self.front_end is None
        return lay_out(
            tuple(shape), poses, self.stride, poses_templates=on_pixels, exact=exact, least=least
        )

    def tree_flatten_with_keys(self) -> tuple[list[Any], Any]:
        """JAX's protocol."""
        names = ("kinds", "factors", "geometry")
        return [(jax.tree_util.GetAttrKey(x), getattr(self, x)) for x in names], self.structure

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Any) -> Self:
        """JAX's protocol."""
        return cls.assembled(structure, *leaves)

    def _observed_values(self, *request: Any) -> np.ndarray:
        return observed_values(self, *request)

    def _possible_values(self, *request: Any) -> np.ndarray:
        return possible_values(self, *request)

    def _to_fields(self) -> dict[str, Any]:
        if self.geometry is not None:
            raise ValueError(
                "a grammar from `stack`, or from `rebuild` under jit, cannot be saved; "
                "save each of a stack's, or call `rebuild` outside jit"
            )
        kinds = tuple(self.kinds.items())
        return {"kinds": kinds, "conventions": self.conventions, **stored_fields(self.factors)}

    @classmethod
    def _from_fields(cls, fields: Mapping[str, Any], supplied: Supplied) -> Self:
        plain = cls(dict(fields["kinds"]), fields["conventions"])
        return restored(plain, fields, supplied.attributes)

    def __repr__(self) -> str:
        objects = [symbol.name for symbol in self.symbols if symbol.is_object]
        listing = ", ".join(objects[:6]) + ", ..." * (len(objects) > 6)
        obeys = f"; constraints: {len(self.constraints)}" * bool(self.constraints)
        return f"Grammar({len(self.kinds)} kinds; objects: {listing}{obeys})"
