"""`compjax fit` and `compjax align`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

import compjax as cj
from compjax import inference, io, save
from compjax.cli import runtime
from compjax.cli.flags.templates import AlignFlags, FitFlags
from compjax.cli.saved_stacks import AlignedStack, write_templates
from compjax.commands.arguments import (
    load_model,
    naming,
    parse_numbers,
    parse_rotations,
    parse_shape,
)
from compjax.commands.console import note
from compjax.commands.destinations import check_destinations, check_picture_name
from compjax.commands.output import name_from, write_picture
from compjax.commands.resuming import resumable, scratch_run
from compjax.commands.streaming import ImageStream
from compjax.front_ends.registry import resolve
from compjax.inference.fit import Fit, steps_text
from compjax.io.geometry import geometry_of
from compjax.io.progress import progress_bar
from compjax.io.sources import spatial_axes
from compjax.io.stack_writer import check_writable
from compjax.io.stacks import stack_format
from compjax.templates import Alignment, TemplateMixture
from compjax.templates.scans import in_one_frame

_DEFAULT_TEMPLATES = 16
_IMAGES_PER_TEMPLATE = 8  # A mean of fewer is mostly noise.

_DRAWN = 12  # Images in the plot of `align`.


def fit(flags: FitFlags) -> None:
    """`compjax fit`."""
    sources, out, plot, quiet = flags.sources, flags.out, flags.plot, flags.quiet
    stacks = [flags.save_templates, flags.save_aligned]
    check_destinations(out, plot, flags.checkpoint, *stacks, inputs=[*sources, flags.mask])
    check_picture_name(plot)
    has_directions = flags.front_end is not None and resolve(flags.front_end).orientations
    if has_directions and flags.save_templates and stack_format(flags.save_templates):
        raise ValueError(
            f"{flags.save_templates}: templates of gradients have many channels; use .npy"
        )
    if flags.mask and flags.learn_masks:
        raise ValueError("--mask does not go with --learn-masks")
    sharing = runtime.start_devices(
        flags.devices, flags.distributed, flags.coordinator, flags.processes, flags.process_id
    )
    support = _read_mask(flags.mask)
    sides = parse_shape(flags.shape) if flags.shape else getattr(support, "shape", None)
    ndim = len(sides) if sides else spatial_axes(sources)
    names, images = io.read_images(sources, ndim=ndim, color=flags.color, lazy=True)
    if any(stacks):
        _check_stacks(stacks, ndim, channels=int(np.prod(images[0].shape[ndim:])))
    with naming(names):
        sides = sides or _default_shape(in_one_frame(images, ndim), ndim, quiet)
    if (templates := flags.templates) is None:
        templates = int(np.clip(len(images) // _IMAGES_PER_TEMPLATE, 1, _DEFAULT_TEMPLATES))

    with naming(names), _interruptible(flags.checkpoint):
        result = inference.fit_templates(
            jax.random.key(flags.seed),
            images,
            templates,
            sides,
            scales=parse_numbers("--scales", flags.scales),
            rotations=parse_rotations(flags.rotations),
            subpixel=flags.subpixel,
            mask="learn" if flags.learn_masks else support,
            front_end=flags.front_end,
            null="natural" if flags.natural else "gaussian",
            restarts=flags.restarts,
            max_steps=flags.max_steps,
            progress=not quiet,
            batch_size=flags.batch_size,
            stream=flags.stream,
            devices=sharing,
            checkpoint=flags.checkpoint,
            mirror=flags.mirror,
            deform=flags.deform,
            stiffness=flags.stiffness,
        )
    with runtime.leaving_together():
        if jax.process_index() == 0:  # Every process has the same model.
            _write_fit(flags, result, images, ndim)


def _write_fit(flags: FitFlags, result: Fit[TemplateMixture], images: Any, ndim: int) -> None:
    sources, out, plot, quiet = flags.sources, flags.out, flags.plot, flags.quiet
    save(out, result.model)
    if flags.save_aligned:  # First, since this lists the folders that the others may be written to.
        with scratch_run(flags.save_aligned) as run:
            aligned = AlignedStack(flags.save_aligned, result.model, run)
            stream = ImageStream(sources, ndim, flags.color, quiet=quiet)
            for block in stream.results(result.model.align):
                aligned.append(*block)
            aligned.write()
    if flags.save_templates:
        write_templates(flags.save_templates, result.model, images[0])
    if plot:
        write_picture(plot, cj.plots.templates(result.model))
    ending = "converged after" if result.converged else "stopped unconverged after"
    count, steps = len(result.model.templates), steps_text(result.steps)
    print(f"{out}: {count} templates from {len(images)} images; {ending} {steps}")


def _read_mask(mask: Path | None) -> Any:
    if mask is not None and str(mask).casefold() in ("disc", "disk") and not mask.is_file():
        return "disc"
    return None if mask is None else io.read_image(mask) > 0.5


def _default_shape(images: Any, ndim: int, quiet: bool) -> tuple[int, ...]:
    """Three quarters of the smallest image."""
    unlike = images[:1] if isinstance(images, np.ndarray) else images
    sizes = {x.shape[:ndim] for x in progress_bar(unlike, "sizes", delay=1, show=not quiet)}
    if any(len(size) < ndim for size in sizes):
        raise ValueError("the sources mix volumes with flat images; give one kind, and --shape")
    return tuple(np.maximum(np.min(list(sizes), axis=0) * 3 // 4, 2))


def _check_stacks(paths: Sequence[Path | None], ndim: int, channels: int) -> None:
    for path in filter(None, paths):
        check_writable(path, ndim, channels)


@contextmanager
def _interruptible(checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint and checkpoint.exists():
            note(f"stopped; the same command resumes from {checkpoint}")
        raise


def align(flags: AlignFlags) -> None:
    """`compjax align`."""
    out, plot, save_templates = flags.out, flags.plot, flags.save_templates
    inputs = [flags.model_file, *flags.sources]
    check_destinations(out, plot, save_templates, flags.save_aligned, inputs=inputs)
    check_picture_name(plot)
    model = load_model(flags.model_file, TemplateMixture)
    ndim = model.poses.ndim
    _check_stacks([save_templates], ndim, model.channels)
    _check_stacks([flags.save_aligned], ndim, 1 if model.front_end else model.channels)
    color = model.image_channels in (3, "color")
    with resumable(flags.context, out, inputs, beside=flags.save_aligned) as run:
        stream = ImageStream(flags.sources, ndim, color, quiet=flags.quiet, run=run)
        aligned = flags.save_aligned and AlignedStack(flags.save_aligned, model, run)
        for names, images, pose in stream.results(model.align):
            if aligned:
                aligned.append(names, images, pose)
            files = [name_from(out, name) for name in names]
            run.write_rows(pose_table(files, images, pose, model.poses.mirror))
        # These come last, since in a folder of images they would be among its images.
        first = stream.first_images(_DRAWN) if plot or save_templates else []
        if aligned:
            aligned.write()
        if save_templates:
            write_templates(save_templates, model, first[0])
        if plot:
            with stream.drawing(plot):
                write_picture(plot, cj.plots.aligned(model, first, count=_DRAWN))
    if out:
        print(f"{out}: poses of {stream.done} images", file=sys.stderr)
    stream.finish()


def pose_table(
    names: Sequence[str], images: Any, pose: Alignment, mirror: bool = False
) -> dict[str, Any]:
    """The columns that `align` writes."""
    centers = np.array(list(map(_as_xyz, images, np.asarray(pose.center))))
    rest = {name: getattr(pose, name) for name in ("scale", "rotation", "correlation", "score")}
    numbers = {"template": pose.template, **dict(zip("xyz", centers.T, strict=False)), **rest}
    numbers |= {"mirrored": np.asarray(pose.mirrored, int)} if mirror else {}
    return {"file": names, **{name: column.tolist() for name, column in numbers.items()}}


def _as_xyz(image: np.ndarray, position: np.ndarray) -> np.ndarray:
    """A volume's header says which axis is which. Otherwise x is the last, as in every table."""
    geometry = geometry_of(image) if len(position) == 3 else None
    return position[np.argsort(geometry.order)] if geometry else position[::-1]
