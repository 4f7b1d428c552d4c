"""The background on the command line."""

from compjax import io, models
from compjax.commands.destinations import check_destinations
from compjax.commands.registry import draw
from compjax.commands.training import fit_and_save
from compjax.models.background.flags import BackgroundFlags


def background(flags: BackgroundFlags) -> None:
    """`compjax train background`."""
    check_destinations(flags.out, inputs=flags.sources)
    names, photos = io.read_images(flags.sources)
    options = {
        "improved": not flags.basic,
        "n_templates": flags.templates,
        "full_range": flags.full_range,
    }
    fit_and_save(
        models.fit_background,
        flags.out,
        flags.seed,
        names,
        photos,
        progress=not flags.quiet,
        **options,
    )


draw.register(models.Background, lambda model: draw(model.mixture))
