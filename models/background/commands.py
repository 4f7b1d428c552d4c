"""The background on the command line."""

from typing import Annotated

import typer

from compjax import io, models
from compjax.commands.arguments import Quiet, Seed, Sources
from compjax.commands.destinations import check_destinations
from compjax.commands.registry import draw, train
from compjax.commands.training import Out, fit_and_save


@train.command()
def background(
    sources: Sources,
    out: Out,
    templates: Annotated[int, typer.Option(help="How many to learn.")] = 32,
    basic: Annotated[bool, typer.Option("--basic", help="Fit the thesis's basic model.")] = False,
    full_range: Annotated[
        float | None, typer.Option(help="From black to white, in a stack of floats. [default: 1]")
    ] = None,
    seed: Seed = 0,
    quiet: Quiet = False,
) -> None:
    """Learn what ordinary patches of photographs look like."""
    check_destinations(out, inputs=sources)
    names, photos = io.read_images(sources)
    options = {"improved": not basic, "n_templates": templates, "full_range": full_range}
    fit_and_save(models.fit_background, out, seed, names, photos, progress=not quiet, **options)


draw.register(models.Background, lambda model: draw(model.mixture))
