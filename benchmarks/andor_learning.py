"""Part sharing among animal faces."""

from pathlib import Path

import jax
from common import report

from compjax import plots
from compjax.models import animals

KEY = jax.random.key(0)


def bench_part_sharing(data: Path, out: Path) -> None:
    for noise in (0.1, 0.2):
        curves = animals.part_sharing(KEY, noise, progress=False)
        for source, errors in curves.errors.items():
            for size, trials in zip(curves.sizes, errors.T, strict=True):
                report(f"{source}, {noise}, {size}", trials)
        plots.learning_curves(curves).figure.savefig(out / f"part_sharing_{noise}.png")
