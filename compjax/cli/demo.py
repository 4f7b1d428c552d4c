"""`compjax demo`."""

from functools import partial

import jax
import numpy as np

from compjax import datasets, inference, plots, save
from compjax.cli.flags.templates import DemoFlags
from compjax.cli.templates import pose_table
from compjax.commands.destinations import check_destinations
from compjax.commands.output import write_picture, write_table
from compjax.core.pytrees import take
from compjax.io.stack_writer import write_stack

_IMAGES, _TEMPLATES = 500, 20  # Two templates a digit, each with 25 images.
_FEW = 192  # Images for the second fit, which is only there to be drawn.


def demo(flags: DemoFlags) -> None:
    """`compjax demo`."""
    out = flags.out
    check_destinations(out / "model.cjx")
    scatter_key, fit_key = jax.random.split(jax.random.key(flags.seed))
    digits, labels = (x[:_IMAGES] for x in datasets.digits())
    images = datasets.scatter(scatter_key, digits)
    learn = partial(
        inference.fit_templates,
        fit_key,
        n_templates=_TEMPLATES,
        shape=(24, 24),
        scales=(0.9, 1.0, 1.1),
        rotations=(-12.0, 0.0, 12.0),
        deform=True,
        overhang=4,
        progress=not flags.quiet,
    )
    fit = learn(images)
    pose = fit.model.align(images)
    # The default start leaves EM little to do, so its progress is shown from single digits.
    few = images[:_FEW]
    singles = fit.model.crops(few, take(pose, slice(_FEW)))[:_TEMPLATES]
    stiffness = float(fit.model.bending.stiffness) if fit.model.bending else None
    from_singles = learn(few, start=singles, stiffness=stiffness, max_steps=3, keep_history=True)

    save(out / "model.cjx", fit.model)
    write_stack(out / "digits.npy", images, ndim=2)
    names = [f"digits.npy[{i}]" for i in range(_IMAGES)]
    write_table(out / "poses.csv", pose_table(names, images, pose))
    write_picture(out / "templates.png", plots.templates(fit.model))
    write_picture(out / "aligned.png", plots.aligned(fit.model, images, pose))
    write_picture(out / "bent.png", plots.bent_grid(fit.model, images, pose))
    write_picture(out / "evolution.png", plots.evolution(from_singles))
    write_picture(out / "objective.png", plots.objective(fit))

    votes = np.zeros((_TEMPLATES, 10), int)
    np.add.at(votes, (np.asarray(pose.template), labels), 1)
    print(f"Learned {_TEMPLATES} templates from {_IMAGES} scattered digits, without labels.")
    print(f"{votes.max(axis=1).sum() / _IMAGES:.0%} of the digits are their template's commonest.")
    print(f"The model, the poses and five pictures are in {out}; begin with aligned.png.")
