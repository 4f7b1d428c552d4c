"""A `SceneModel` on the command line, whether it is a detector or has landmarks."""

from compjax.commands.evaluation import Evaluation, Report
from compjax.commands.registry import describe, draw, judge
from compjax.models.detector.evaluation import evaluate_boxes
from compjax.models.landmarks.evaluation import evaluate_points
from compjax.models.scene_model import SceneModel

draw.register(SceneModel, lambda model: draw(model.grammar))


@describe.register
def _describe(model: SceneModel) -> str:
    scales = ", ".join(f"{scale:.3g}" for scale in model.scales)
    lines = [describe(model.grammar), "", f"looks at scales {scales}"]
    if model.rotations != (0,):
        any_angle = isinstance(model.rotations, str)
        angles = "any" if any_angle else ", ".join(f"{x:g}" for x in model.rotations)
        lines.append(f"looks at rotations {angles}")
    if model.mirror:
        lines.append(
            "looks for mirror images" + "".join(f"; {a} swaps with {b}" for a, b in model.swap)
        )
    if model.losses:
        losses = ", ".join(f"{name} {loss:.3g}" for name, loss in model.losses)
        lines.append(f"its front end was chosen by held-out log-loss: {losses}")
    return "\n".join(lines)


@judge.register
def _judge(model: SceneModel, job: Evaluation) -> Report:
    if model.points:
        rows, within = job.rows("landmarks", "--within"), job.flags.get("--within")
        return evaluate_points(model, rows, job.search, within, job.quiet)
    rows, overlap = job.rows("a detector", "--overlap"), job.flags.get("--overlap", 0.5)
    return evaluate_boxes(model, rows, job.search, overlap, job.quiet)
