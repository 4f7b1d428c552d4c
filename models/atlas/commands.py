"""The atlas on the command line."""

import re
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from compjax import io, models
from compjax.commands.arguments import (
    load_model,
    parse_numbers,
    parse_rotations,
)
from compjax.commands.destinations import InUse, check_destinations
from compjax.commands.evaluation import Evaluation, Report, bare_name, for_each, worst_first
from compjax.commands.output import counted
from compjax.commands.registry import draw, judge
from compjax.commands.resuming import resumable
from compjax.commands.streaming import ImageStream
from compjax.commands.training import fit_and_save
from compjax.figures.mistakes import Marks, Mistake
from compjax.io.folders import images_in
from compjax.io.geometry import geometry_of
from compjax.io.lazy import LazySequence
from compjax.io.resampling import labels_on_grid
from compjax.io.segmentations import ending_of, read_segmented, segmentation_bytes
from compjax.io.sources import spatial_axes
from compjax.io.stacks import stack_format
from compjax.models import metrics
from compjax.models.atlas.flags import AtlasFlags, SegmentFlags
from compjax.models.atlas.plots import atlas as draw_atlas


def atlas(flags: AtlasFlags) -> None:
    """`compjax train atlas`."""
    check_destinations(flags.out, inputs=[*flags.sources, *flags.labels])
    ndim = 3 if flags.volumes else spatial_axes(flags.sources)
    names, images, segmentations = read_segmented(flags.sources, flags.labels, ndim)
    options: dict[str, Any] = {
        "n_templates": flags.templates,
        "mirror": flags.mirror,
        "progress": not flags.quiet,
    }
    options |= {
        "scales": parse_numbers("--scales", flags.scales),
        "rotations": parse_rotations(flags.rotations),
    }
    fit_and_save(models.fit_atlas, flags.out, flags.seed, names, images, segmentations, **options)


draw.register(models.Atlas, draw_atlas)


@judge.register
def _judge(model: models.Atlas, job: Evaluation) -> Report:
    """Dice's overlap for each label and for all together, as a mean over the images."""
    if job.folder is None:
        raise ValueError(f"{job.model_file}: holds an atlas; name the images with --images")
    job.check("an atlas", (), [job.annotations, job.folder])
    ndim, color = model.mixture.poses.ndim, model.mixture.image_channels in (3, "color")
    names, images, truth = read_segmented([job.folder], [job.annotations], ndim, color)
    labels, slices = [x for x in model.labels if x != model.outside], {}

    def compare(index: int, image: np.ndarray) -> tuple[list[float], Mistake]:
        true = labels_on_grid(truth[index], image, ndim)
        found = model.segment(image)
        figures = [metrics.dice(found == label, true == label) for label in labels]
        figures.append(metrics.dice(found != model.outside, true != model.outside))
        # A volume shows the slice with the most wrong voxels.
        at: Any = (found != true).sum(axis=(1, 2)).argmax() if ndim == 3 else ...
        slices[index], caption = at, f"Dice {figures[-1]:.3f}" + f", slice {at}" * (ndim == 3)
        return figures, Mistake(index, caption, Marks(regions=found[at]), Marks(regions=true[at]))

    figures, mistakes = zip(*for_each(names, images, compare, job.quiet), strict=True)
    table = []
    for label, column in zip([*labels, "all"], np.transpose(figures), strict=True):
        if len(known := column[~np.isnan(column)]):
            table.append([label, len(known), float(known.mean()), float(known.min())])
    if not table:
        raise ValueError(f"{job.annotations}: nothing is labelled, and nothing was found")
    summary = [
        f"Dice {table[-1][2]:.3f} for all the labels together, on {counted(len(names), 'image')}"
    ]
    pictures = LazySequence(lambda i: np.asarray(images[i])[slices[i]], range(len(names)))
    worst = worst_first((1 - x[-1], y) for x, y in zip(figures, mistakes, strict=True) if x[-1] < 1)
    header = ["label", "images", "dice", "least_dice"]
    return Report(summary, header, table, worst, pictures, list(map(bare_name, names)))


def segment(flags: SegmentFlags) -> None:
    """`compjax segment`."""
    out = flags.out
    is_file = ending_of(out) is not None
    sources = [x for source in flags.sources for x in _without_own_labels(source, out)]
    check_destinations(out if is_file else out / ".labels", inputs=[flags.model_file, *sources])
    model = load_model(flags.model_file, models.Atlas)
    ndim, color = model.mixture.poses.ndim, model.mixture.image_channels in (3, "color")
    if is_file and (count := len(io.read_images(sources, ndim=ndim, lazy=True).names)) > 1:
        raise ValueError(f"{out}: a file holds the labels of one image, not {count}; name a folder")
    inputs = [flags.model_file, *sources]
    in_use, written = InUse(inputs), Counter[str]()
    with resumable(flags.context, None, inputs, beside=out if is_file else out / "labels") as run:
        stream = ImageStream(sources, ndim, color, 1, flags.quiet, run)
        outputs = [_name_for(name, model, written) for name in stream.names]
        for (name,), (image,), found in stream.results(lambda images: model.segment(images[0])):
            outputs.append(_name_for(name, model, written))
            path = out if is_file else out / outputs[-1]
            in_use.check(path)
            data = segmentation_bytes(path, found, _file_of(name), geometry_of(image))
            run.keep(outputs[-1], data)
        run.publish({name: out if is_file else out / name for name in outputs})
    print(f"{out}: labels of {stream.done} image{'s' * (stream.done > 1)}", file=sys.stderr)
    stream.finish()


def _without_own_labels(source: Path, out: Path) -> list[Path]:
    """The folder of scans may be the one for their labels, which are then no scans."""
    if not (source.is_dir() and out.is_dir() and source.samefile(out)):
        return [source]
    return [x for x in images_in(source) if not re.search(r"\.labels\d*\.", x.name)]


def _file_of(name: str) -> Path:
    return Path(re.sub(r"\[[^][]*\]$", "", name))


def _name_for(name: str, model: models.Atlas, written: Counter[str]) -> str:
    """In the source's format, where that holds labels; and unlike that of any earlier image."""
    source, is_flat = _file_of(name), model.mixture.poses.ndim == 2
    fits_png = is_flat and 0 <= min(model.labels) <= max(model.labels) < 2**16
    own = ending_of(source)
    ending = own if own not in (None, ".png", ".mrc") else ".png" if fits_png else ".npy"
    ending = ".mrc" if stack_format(source) == "MRC" and not is_flat else ending
    index = name.removeprefix(str(source)) if name.endswith("]") else ""
    stem = source.name[: -len(own)] if own else source.stem
    stem += re.sub(r"\W+", "_", index).rstrip("_")
    written[stem.casefold()] += 1
    count = written[stem.casefold()]
    return f"{stem}.labels{count if count > 1 else ''}{ending}"
