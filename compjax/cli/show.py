"""`compjax show`, and what it says of the types that are not the zoo's."""

import numpy as np

import compjax
from compjax import plots
from compjax.andor import AndOrGraph, BernoulliMixture
from compjax.bricks import Backbone, PerturbedPrior
from compjax.cli.flags.applying import ShowFlags
from compjax.commands.destinations import check_destinations, check_picture_name
from compjax.commands.output import write_picture
from compjax.commands.registry import describe, draw, register_the_zoo
from compjax.io.resampling import voxel_text
from compjax.io.validation import size_text
from compjax.scenes import Grammar, Terminal
from compjax.templates import TemplateMixture
from compjax.templates.poses import has_any_angle

_MAX_ROWS = 40
_MAX_CHILDREN = 6

draw.register(AndOrGraph, plots.and_or_graph)
draw.register(Backbone | PerturbedPrior, plots.brick_graph)
draw.register(BernoulliMixture, plots.bernoulli_templates)
draw.register(Grammar, plots.terminals)
draw.register(TemplateMixture, plots.templates)


def show(flags: ShowFlags) -> None:
    """`compjax show`."""
    check_destinations(flags.plot, inputs=[flags.model_file])
    check_picture_name(flags.plot)
    register_the_zoo()
    model = compjax.load(flags.model_file, attributes=False)
    print(describe(model))
    if flags.plot:
        if (ax := draw(model)) is None:
            raise ValueError(f"{flags.model_file}: a {type(model).__name__} has no picture")
        write_picture(flags.plot, ax)


@describe.register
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


@describe.register
def _describe_grammar(grammar: Grammar) -> str:
    lines = [repr(grammar), f"seen through {grammar.viewer.front_end or 'plain pixels'}", ""]
    for symbol in reversed([symbol for symbol in grammar.symbols if symbol.is_plain]):
        kind, size = grammar.kinds[symbol.name], [round(x * grammar.stride) for x in symbol.extent]
        if isinstance(kind, Terminal):
            templates = getattr(kind.templates, "templates", None)
            made_of = repr(kind.templates) if templates is None else f"{len(templates)} templates"
        else:
            made_of = (" or " if symbol.form == "or" else ", ").join(x.role for x in symbol.edges)
        lines.append(f"{symbol.name} ({size_text(size)} pixels): {made_of}")
    return "\n".join(lines)


@describe.register
def _describe_backbone(backbone: Backbone) -> str:
    """A table of the first bricks."""
    graph, p_on = backbone.graph, np.exp(np.asarray(backbone.log_on, np.float64))
    width = max(len(name) for name in ("brick", *graph.names[:_MAX_ROWS]))
    lines = [repr(backbone), "", f"{'brick':{width}}  on-states  P(on) unnamed  children"]
    for brick, name in enumerate(graph.names[:_MAX_ROWS]):
        children = [graph.names[child] for child in graph.children[brick]]
        listed = ", ".join(children[:_MAX_CHILDREN] + _rest(len(children), _MAX_CHILDREN))
        lines.append(
            f"{name:{width}}{graph.n_states[brick]:11}{p_on[brick]:15.4g}  {listed}".rstrip()
        )
    return "\n".join(lines + _rest(len(graph.names), _MAX_ROWS))


@describe.register
def _describe_prior(prior: PerturbedPrior) -> str:
    """The backbone, and the range of each constraint's factors."""
    error = "" if prior.exact else f" +- {prior.log_normaliser_error:.2g}"
    lines = [describe(prior.backbone), "", f"log Z = {prior.log_normaliser:.6g}{error}"]
    for constraint, factors in zip(prior.constraints[:_MAX_ROWS], prior.factors, strict=False):
        lines.append(f"{constraint!r}: factors from {factors.min():.4g} to {factors.max():.4g}")
    return "\n".join(lines + _rest(len(prior.constraints), _MAX_ROWS))


def _rest(count: int, shown: int) -> list[str]:
    return [f"and {count - shown:,} more"] if count > shown else []
