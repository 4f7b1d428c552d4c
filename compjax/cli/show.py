"""`compjax show`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from matplotlib.axes import Axes

import compjax
from compjax import plots
from compjax.andor import AndOrGraph, BernoulliMixture
from compjax.bricks import Backbone, PerturbedPrior
from compjax.cli.arguments import ModelFile
from compjax.cli.bricks import describe_backbone, describe_prior
from compjax.cli.destinations import check_destinations, check_picture_name
from compjax.cli.output import write_picture
from compjax.io.resampling import voxel_text
from compjax.io.validation import size_text
from compjax.models import Atlas, Background, Classifier, Reader, SceneModel, Tracker
from compjax.scenes import Grammar, Terminal
from compjax.templates import TemplateMixture
from compjax.templates.poses import has_any_angle


def show(
    model_file: ModelFile,
    plot: Annotated[
        Path | None, typer.Option("--plot", "--out", help="Also draw the model to this file.")
    ] = None,
) -> None:
    """Say what a model file holds."""
    check_destinations(plot, inputs=[model_file])
    check_picture_name(plot)
    model = compjax.load(model_file, attributes=False)
    describe, draw = _VIEWS.get(type(model), (repr, None))
    print(describe(model))
    if plot:
        if draw is None:
            raise ValueError(f"{model_file}: a {type(model).__name__} has no picture")
        write_picture(plot, draw(model))


def _describe_mixture(model: TemplateMixture) -> str:
    grid = model.poses
    angles = ", ".join(f"{rotation:g}" for rotation in grid.rotations)
    lines = [
        f"{len(model.templates)} templates of {size_text(grid.shape)}"
        + (f", {model.channels} channels" if model.channels > 1 else "")
        + ("" if grid.mask is None else f", masked to {grid.support.sum()} pixels"),
        f"scales     {', '.join(f'{scale:g}' for scale in grid.scales)}",
        f"rotations  {'any' if has_any_angle(grid) else angles}" + ", and mirrored" * grid.mirror,
        *([f"stiffness  {model.bending.stiffness:.3g}"] if model.bending else []),
        *([f"voxels     {voxel_text(grid.voxel_axes)}"] if grid.voxel_axes else []),
        f"shifts     every {1 / grid.subpixel:g} px",
        f"law        {type(model.law).__name__} against the {model.null} null",
        f"front end  {model.front_end or 'none'}",
        "",
        "template  weight  mean correlation  usual scale  usual rotation",
    ]
    scales = np.take(grid.scales, np.argmax(model.scale_weights, axis=1))
    usual = np.take(grid.rotations, np.argmax(model.rotation_weights, axis=1))
    rotations = ["any" if has_any_angle(grid) else f"{x:g}" for x in usual]
    rows = zip(model.weights.tolist(), model.law.mean.tolist(), scales, rotations, strict=True)
    lines += ["{:8}{:8.3f}{:18.3f}{:13g}{:>16}".format(i, *row) for i, row in enumerate(rows)]
    return "\n".join(lines)


def _describe_grammar(grammar: Grammar) -> str:
    lines = [repr(grammar), f"seen through {grammar.viewer.front_end or 'plain pixels'}", ""]
    for symbol in reversed([symbol for symbol in grammar.symbols if symbol.is_plain]):
        kind, size = grammar.kinds[symbol.name], [round(x * grammar.stride) for x in symbol.extent]
        if isinstance(kind, Terminal):
            made_of = f"{len(kind.templates.templates)} templates"
        else:
            made_of = (" or " if symbol.form == "or" else ", ").join(x.role for x in symbol.edges)
        lines.append(f"{symbol.name} ({size_text(size)} pixels): {made_of}")
    return "\n".join(lines)


def _describe_scene_model(model: SceneModel) -> str:
    scales = ", ".join(f"{scale:.3g}" for scale in model.scales)
    lines = [_describe_grammar(model.grammar), "", f"looks at scales {scales}"]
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


_VIEWS: dict[type, tuple[Callable[[Any], str], Callable[[Any], Axes] | None]] = {
    Backbone: (describe_backbone, plots.brick_graph),
    PerturbedPrior: (describe_prior, plots.brick_graph),
    TemplateMixture: (_describe_mixture, plots.templates),
    Atlas: (repr, plots.atlas),
    Background: (repr, lambda model: plots.templates(model.mixture)),
    Classifier: (repr, plots.classes),
    Grammar: (_describe_grammar, plots.terminals),
    SceneModel: (_describe_scene_model, lambda model: plots.terminals(model.grammar)),
    Reader: (repr, plots.glyphs),
    Tracker: (repr, lambda model: plots.terminals(model.grammar)),
    AndOrGraph: (repr, plots.and_or_graph),
    BernoulliMixture: (repr, plots.bernoulli_templates),
}
