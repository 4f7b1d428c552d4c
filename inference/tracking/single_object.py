"""One frame of single-object tracking: detect, filter, refine the pose, update the templates.

The object's frame is stretched so that its box is a whole number of cells. Its size and angle are
continuous, and each frame tries a small step of each.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from compjax.core.chunking import padded_rows
from compjax.core.compiling import stage
from compjax.core.logs import IMPOSSIBLE, possible
from compjax.core.peaks import is_peak, parabola_peak
from compjax.inference.tracking.appearance import PARTS, SIDE, Appearance
from compjax.inference.tracking.filtering import filter_step
from compjax.inference.tracking.regions import SQUARES, TILE, FrameView, as_squares
from compjax.inference.tracking.state import HIDDEN, Beliefs, Detections, Grid
from compjax.scenes import Composition, Grammar, Part, Terminal
from compjax.scenes.chart.inside import Chart, inside_pass
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.pictures import Seen
from compjax.scenes.chart.terminals import score_terminals
from compjax.scenes.writing.motion import Motion, expected_poses
from compjax.scenes.writing.tables import Tables

PEAKS = 12  # Detections in a frame. With the ways to be missed, they share a slot's hypotheses.

_QUARTERS = np.array([(-1, -1), (-1, 1), (1, -1), (1, 1)]) / 4
# Each row is a step of the log-height, the log-width and the angle in degrees.
_STEPS = np.array([(0.04, 0.04, 0), (0.05, -0.05, 0), (0, 0, 6.0)])
_WITHIN_CELL = 1 / 12  # The variance of a place that is known only to its cell.
LEAST_SIDE = 4  # Pixels.


class FrameResult(NamedTuple):
    """What is kept of a frame.

    Attributes:
        detections: Its detections.
        form: The object's log-height, log-width and angle.
        parts: Each part's offset from the centre in cells, and its log-ratio.
        variances: Those of each part's row and column, in cells squared.
        memory: The s of the marked frame's templates, as a share of what they expect.
    """

    detections: Detections
    form: Float[np.ndarray, " 3"]
    parts: Float[np.ndarray, "part 3"]
    variances: Float[np.ndarray, "part 2"]
    memory: float


def grammar_of(appearance: Appearance, front_end: Any) -> Grammar:
    """An outline and its quarters, in the stretched frame."""
    stride, shape, own = front_end.stride, appearance.shape, appearance.adaptation
    names = ("outline", *PARTS)
    kinds: dict[str, Any] = {
        name: Terminal(replace(model, front_end=front_end), p_on=0)
        for name, model in zip(names, appearance.margins(), strict=True)
    }
    spring: Any = {
        "spread": own.part_spread * stride,
        "reach": stride,
        "presence": own.part_presence,
    }
    # A template with even sides has its centre half a cell past its own cell.
    half = np.full(2, stride / 2)
    places = zip(PARTS, half + _QUARTERS * shape * stride, strict=True)
    parts = [Part(name, at, **spring) for name, at in places]
    return Grammar(kinds | {"object": Composition([Part("outline", tuple(half), reach=0), *parts])})


def track_frame(
    tables: Tables,
    motion: Motion,
    grid: Grid,
    first: Appearance,
    appearance: Appearance,
    beliefs: Beliefs,
    frame: FrameView,
    centers: Float[np.ndarray, "square 2"],
    marked: Float[np.ndarray, " 3"],
    elapsed: float,
    colors: Float[np.ndarray, "square side side"],
    last: FrameResult,
    n_frames: int,
) -> tuple[Appearance, Beliefs, FrameResult, float]:
    """Track the object through one frame, and learn from it as far as it is surely the object.

    Args:
        tables: Those of `grammar_of`, whose templates are replaced by the appearance's.
        motion: The state equation.
        grid: The lattice of poses.
        first: The object's appearance in the marked frame.
        appearance: Its appearance before this frame.
        beliefs: The filter's beliefs before this frame.
        frame: The new frame, as the front end sees it.
        centers: The middles of the squares to search.
        marked: The object's log-height, log-width and angle in the marked frame.
        elapsed: The time since the frame before, in usual intervals.
        colors: What the object's colours add to its log-ratio in each square.
        last: What the frame before showed.
        n_frames: How many frames this one teaches for. With 0, a sure object is only placed.

    Returns:
        The appearance and the beliefs after this frame, what it showed, and how much was learned.
    """
    form = last.form
    chart = _chart(tables, appearance, *frame.cells(centers, form[None], 2))
    detections = _detect(
        chart,
        padded_rows(colors.astype(np.float32), SQUARES),
        frame.corner,
        form,
        shape=frame.shape,
    )
    # The usual interval stays a constant, since following magnifies any change in rounding.
    uneven = {} if elapsed == 1 else {"elapsed": elapsed}
    beliefs, _ = filter_step(motion, grid, beliefs, detections, **uneven)
    beliefs, detections = jax.device_get((beliefs, detections))
    weights = np.exp(beliefs.log_weight[0]) * (np.asarray(beliefs.detection[0]) != HIDDEN)
    row, p_visible = beliefs.detection[0, weights.argmax()], weights.max()
    weight = np.float32(p_visible * appearance.adaptation.on_target(detections.log_ratio[row]))
    if weight < appearance.adaptation.least_weight:
        return appearance, beliefs, unrefined(detections, form, appearance, memory=0.0), 0.0
    if not n_frames and last.memory and weight > appearance.adaptation.confident:
        return appearance, beliefs, last._replace(detections=detections), 0.0

    # A line search along each of the steps, about the best detection.
    trials = form + np.vstack([np.zeros(3), _STEPS, -_STEPS])
    chart = _chart(tables, appearance, *frame.cells(detections.pose[row, None, :2], trials, 1))
    center, steps, (parts, variances) = jax.device_get(_best_trial(chart))
    form = form + (weight * np.array(appearance.adaptation.step_gains) * steps) @ _STEPS
    log_aspect, marked_log_aspect = form[0] - form[1], marked[0] - marked[1]
    stretch = (
        appearance.adaptation.aspect_pull * (marked_log_aspect - log_aspect) / 2
    )  # It keeps the area.
    form[:2] += (stretch, -stretch)
    form[:2] = np.clip(form[:2], np.log(LEAST_SIDE), np.log(2 * np.max(grid.shape)))
    weight *= max(n_frames, 1)
    pose = np.array(detections.pose)
    pose[row, :2] = center + frame.corner
    learned, memory = _updated(first, appearance, frame.about(pose[row, :2], form), weight)
    found = FrameResult(detections._replace(pose=pose), form, parts, variances, float(memory))
    return learned, beliefs, found, float(weight)


def squares_to_search(
    beliefs: Any,
    last: Any,
    motion: Motion,
    form: np.ndarray,
    appearance: Appearance,
    frame: tuple[int, ...],
    index: int,
    elapsed: float,
) -> np.ndarray:
    """The middles of the squares for the next frame.

    The first is at the prediction. In doubt, one is at the likeliest detection, and the others are
    the next few of a grid over the whole frame.
    """
    weights, visible = np.exp(beliefs.log_weight[0]), beliefs.detection[0] != HIDDEN
    ahead = expected_poses(motion, beliefs.mean[0], elapsed)[:, :2]
    ahead = np.clip(ahead, 0, np.subtract(frame, 1))
    centers = [ahead[weights.argmax()]]
    if (weights * visible) @ appearance.adaptation.on_target(
        last.log_ratio[beliefs.detection[0]]
    ) < appearance.adaptation.confident:
        centers.append(ahead[np.where(visible, beliefs.log_weight[0], IMPOSSIBLE).argmax()])
        pitch = np.exp(form[:2]) / appearance.shape * (SIDE - np.array(appearance.shape) - 2)
        counts = np.ceil(frame / pitch).astype(int)
        grid = (np.indices(counts).reshape(2, -1).T + 0.5) * frame / counts
        spare = min(SQUARES - len(centers), len(grid))
        centers += list(grid.take(range(index * spare, (index + 1) * spare), axis=0, mode="wrap"))
    return np.array(centers, float)


def unrefined(
    detections: Detections, form: np.ndarray, appearance: Appearance, memory: float
) -> FrameResult:
    """A frame's result with each quarter in its usual place, as far off as the prior allows."""
    parts = np.column_stack([_QUARTERS * appearance.shape, np.ones(len(PARTS))])
    variances = np.full((len(PARTS), 2), appearance.adaptation.part_spread**2)
    return FrameResult(detections, form, parts, variances, memory)


first_appearance = stage("loops", static=("shape",))(Appearance.of)


@stage("loops")
def _updated(
    first: Appearance, now: Appearance, cells: Array, weight: Array
) -> tuple[Appearance, Array]:
    memory = first.correlations_in(cells).sum() / first.correlations.sum()
    return now.updated(first, cells, weight), memory


@stage("loops")
def _chart(tables: Tables, appearance: Appearance, lattice: Lattice, cells: Array) -> Chart:
    """The sum-product inside pass, with the appearance's templates in place of the grammar's."""
    outline, *parts = appearance.margins()
    stacks = {x[0].poses: jax.tree.map(lambda *y: jnp.stack(y), *x) for x in ([outline], parts)}
    groups = tuple(replace(x, evidence=stacks[x.evidence.poses]) for x in tables.groups)
    # The templates' gains already share the evidence among them.
    symbols = tables.symbols._replace(weight=jnp.ones_like(tables.symbols.weight))
    tables = replace(tables, groups=groups, symbols=symbols)
    return inside_pass(
        tables,
        lattice,
        score_terminals(tables, Seen(cells), lattice).log_ratio,
        best=False,
        p_on=False,
    )


@stage("loops", static=("shape",))
def _detect(
    chart: Chart, colors: Array, corner: Array, form: Array, shape: tuple[int, int]
) -> Detections:
    """The highest local maxima of the object's log-ratio in the searched squares."""
    lattice = chart.lattice
    odds = as_squares(jnp.where(lattice.used[:, None, None], chart.inside[-1], IMPOSSIBLE))
    odds += colors
    # Near a square's edge, a template would hang over it.
    from_edge = np.minimum(np.arange(SIDE), np.arange(SIDE)[::-1])
    inner = np.outer(*(from_edge >= side // 2 - 1 for side in shape))[None]
    ranked = jnp.where(inner & is_peak(odds), odds, IMPOSSIBLE)
    real, index = jax.lax.top_k(ranked.ravel(), PEAKS)
    square, *cell = jnp.unravel_index(index, odds.shape)
    places, heights = jax.vmap(_subcell_peak)(odds[square], jnp.column_stack(cell))
    centers = jax.vmap(lattice.in_picture)(square, places + 0.5) + corner[None]

    cell_size = jnp.exp(form[:2].mean()) / np.sqrt(np.prod(shape))
    repeated = jnp.tril(jnp.linalg.norm(centers[:, None] - centers[None], axis=-1) < cell_size, -1)
    pose = jnp.column_stack([centers, jnp.full(PEAKS, jnp.log(cell_size)), jnp.zeros(PEAKS)])
    return Detections(
        pose=pose,
        mirrored=jnp.zeros(PEAKS, bool),
        kind=jnp.zeros(PEAKS, int),
        log_ratio=jnp.where(possible(real) & ~repeated.any(axis=1), heights, IMPOSSIBLE),
        log_birth=jnp.full(PEAKS, IMPOSSIBLE, float),
        site=jnp.arange(PEAKS),
    )


@stage("glue")
def _best_trial(chart: Chart) -> tuple[Array, Array, tuple[Array, Array]]:
    """From the trial poses: the refined centre, the best share of each step, and the parts."""
    middle = TILE // 2 - 1
    odds = chart.inside[-1, : 1 + 2 * len(_STEPS)]
    places, heights = jax.vmap(_subcell_peak, (0, None))(odds, jnp.full(2, middle))
    ahead, behind = heights[1:].reshape(2, -1)
    center = chart.lattice.in_picture(jnp.array(0), places[0] + 0.5)
    return center, parabola_peak(behind, heights[0], ahead, 1.0), _best_parts(chart, middle)


def _subcell_peak(odds: Float[Array, "side side"], cell: Int[Array, " 2"]) -> tuple[Array, Array]:
    """The place and the height of the peak about a cell, between the cells."""
    around = jax.lax.dynamic_slice(odds, cell - 1, (3, 3))
    before, here, after = jnp.stack([around[:, 1], around[1]], axis=1)
    step = parabola_peak(before, here, after, 0.75)
    rises = step * (after - before) / 2 - step**2 * (2 * here - before - after) / 2
    return cell + step, here[0] + jnp.where(step != 0, rises, 0).sum()


def _best_parts(chart: Chart, middle: int) -> tuple[Float[Array, "part 3"], Float[Array, "part 2"]]:
    """`FrameResult.parts` and `.variances`, for the root in the middle of the first square."""
    edges = jax.tree.map(lambda x: x[1:], chart.tables.edges)  # The first is the outline's.
    steps = np.indices((3, 3)).reshape(2, -1).T - 1

    def best(edge: Any) -> tuple[Array, Array]:
        offsets = edge.middle[None] + steps
        evidence = chart.at(edge.child, jnp.array(0), middle + offsets)
        deformation = ((offsets - edge.mean[None]) ** 2 / edge.variance[None]).sum(1) / 2
        index = jnp.argmax(evidence - deformation)
        offset = offsets[index] + chart.tables.symbols.center_offset[edge.child] - 0.5
        posterior = jax.nn.softmax(evidence - deformation)
        squared_errors = jnp.square(offsets - offsets[index][None])
        variances = jnp.sum(posterior[:, None] * squared_errors, axis=0) + _WITHIN_CELL
        return jnp.append(offset, evidence[index]), variances

    return jax.vmap(best)(edges)
