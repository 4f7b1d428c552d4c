"""The models of objects on the command line: a `Detector`, `Landmarks` and a `SceneModel`."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import ndimage
from scipy.special import expit

from compjax.commands.evaluation import Evaluation, Report
from compjax.commands.registry import describe, draw, judge
from compjax.figures.canvas import as_picture, contact_sheet, even_columns
from compjax.io.validation import size_text
from compjax.models.detector import Detector
from compjax.models.detector.evaluation import evaluate_boxes
from compjax.models.landmarks import Landmarks
from compjax.models.landmarks.drawing import draw_layout
from compjax.models.landmarks.evaluation import evaluate_points
from compjax.models.scene_model import SceneModel
from compjax.scenes.chart.lattice import Rotations

_SHAPE_PIXELS, _MOST_COLUMNS = 112, 8

draw.register(SceneModel, lambda model: draw(model.grammar))
draw.register(Landmarks, draw_layout)


@draw.register
def _draw(model: Detector) -> Axes:
    """The usual outline of each class, at its usual aspect."""
    pictures = []
    for shape, size in zip(model.voter.outlines.shapes, model.voter.sizes.usual, strict=True):
        zoom = np.maximum(_SHAPE_PIXELS * np.divide(size, max(size)), 1) / np.shape(shape)
        pictures.append(as_picture(expit(ndimage.zoom(np.asarray(shape), zoom, order=1)), 2))
    columns = even_columns(len(pictures), _MOST_COLUMNS)
    return contact_sheet(None, pictures, columns, model.kinds, like=np.empty((1, 1, 3)))


@describe.register
def _describe_detector(model: Detector) -> str:
    lines = [f"a detector that sees {'colour' if model.color else 'grey'}"]
    lines += [f"front end {model.front_end.name}", ""]
    for kind, size in zip(model.kinds, model.voter.sizes.usual, strict=True):
        lines.append(f"{kind} (usually {size_text([round(x) for x in size])} pixels)")
    lines += ["", *(_pose_lines(model.rotations, model.mirror) or ["looks for upright objects"])]
    return "\n".join([*lines, *_choice_lines("loss", model.losses), str(model.quality)])


@describe.register
def _describe_landmarks(model: Landmarks) -> str:
    lines = [
        f"landmarks that see {'colour' if model.color else 'grey'}",
        f"front end {model.front_end.name}",
        "",
    ]
    lines += [
        f"{model.kind} (usually {2 * model.placer.shape.unit:.0f} pixels across)",
        ", ".join(model.points),
        "",
    ]
    lines += _pose_lines(model.rotations, model.mirror, model.swap) or ["looks for upright objects"]
    lines.append(
        f"a point's probability is that of being visible and within {model.tolerance:g} pixels"
    )
    return "\n".join([*lines, *_choice_lines("loss", model.losses), str(model.quality)])


@describe.register
def _describe(model: SceneModel) -> str:
    scales = ", ".join(f"{scale:.3g}" for scale in model.scales)
    lines = [describe(model.grammar), "", f"looks at scales {scales}"]
    lines += _pose_lines(model.rotations, model.mirror, model.swap)
    return "\n".join(lines + _choice_lines("log-loss", model.losses))


def _pose_lines(
    rotations: Rotations, mirror: bool, swap: Sequence[tuple[str, str]] = ()
) -> list[str]:
    angles = "any" if isinstance(rotations, str) else ", ".join(f"{x:g}" for x in rotations)
    swaps = "".join(f"; {a} swaps with {b}" for a, b in swap)
    turned = [f"looks at rotations {angles}"] * (rotations != (0,))
    return turned + [f"looks for mirror images{swaps}"] * mirror


def _choice_lines(measure: str, losses: Sequence[tuple[str, float]]) -> list[str]:
    each = ", ".join(f"{name} {loss:.3g}" for name, loss in losses)
    return [f"its front end was chosen by held-out {measure}: {each}"] * bool(losses)


@judge.register
def _judge(model: Detector | Landmarks | SceneModel, job: Evaluation) -> Report:
    if isinstance(model, Landmarks) or (isinstance(model, SceneModel) and model.points):
        rows, within = job.rows("landmarks", "--within"), job.flags.get("--within")
        return evaluate_points(model, rows, job.search, within, job.quiet)
    rows, overlap = job.rows("a detector", "--overlap"), job.flags.get("--overlap", 0.5)
    return evaluate_boxes(model, rows, job.search, overlap, job.quiet)
