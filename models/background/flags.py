"""The flags of `compjax train background`."""

from typing import Annotated

import typer

from compjax.commands.flags import Flags, Out, Quiet, Seed, Sources, command, train


@command("compjax.models.background.commands", train)
class BackgroundFlags(Flags):
    """Learn what ordinary patches of photographs look like."""

    sources: Sources
    out: Out
    templates: Annotated[int, typer.Option(help="How many to learn.")] = 32
    basic: Annotated[bool, typer.Option("--basic", help="Fit the thesis's basic model.")] = False
    full_range: Annotated[
        float | None, typer.Option(help="From black to white, in a stack of floats. [default: 1]")
    ] = None
    seed: Seed = 0
    quiet: Quiet = False
