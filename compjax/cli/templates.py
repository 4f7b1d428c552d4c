"""`compjax fit` and `compjax align`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import typer

from compjax import inference, io, plots, save
from compjax.cli import runtime
from compjax.cli.saved_stacks import AlignedStack, write_templates
from compjax.commands.arguments import (
    Mirror,
    ModelFile,
    Quiet,
    Rotations,
    Seed,
    Sources,
    load_model,
    naming,
    parse_numbers,
    parse_rotations,
    parse_shape,
)
from compjax.commands.destinations import check_destinations, check_picture_name
from compjax.commands.output import name_from, note, write_picture
from compjax.commands.resuming import Resume, resumable, scratch_run
from compjax.commands.streaming import ImageStream
from compjax.front_ends.registry import resolve
from compjax.inference.fit import steps_text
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

_FORMATS = "a .npy, .tif, .mrc, .mrcs, .nii or .nii.gz file"
SavedTemplates = Annotated[
    Path | None, typer.Option(help=f"Also write the templates to {_FORMATS}.")
]
SavedAligned = Annotated[
    Path | None, typer.Option(help=f"Also write the aligned images to {_FORMATS}.")
]


def fit(
    sources: Sources,
    out: Annotated[Path, typer.Option(help="Where to save the model.")],
    templates: Annotated[
        int | None, typer.Option(help="How many to learn. [default: 16, fewer for few images]")
    ] = None,
    shape: Annotated[
        str | None,
        typer.Option(
            help="A template's rows x columns, such as 15x18; one number for series, three for "
            "volumes. [default: three quarters of the smallest image]"
        ),
    ] = None,
    scales: Annotated[str, typer.Option(help="Such as 0.9,1,1.1.")] = "1",
    rotations: Rotations = "0",
    subpixel: Annotated[int, typer.Option(help="Places a pixel; 2 adds half-pixel shifts.")] = 1,
    mask: Annotated[
        Path | None,
        typer.Option(
            help="disc, or a picture of the template's shape that is white where it counts."
        ),
    ] = None,
    learn_masks: Annotated[
        bool, typer.Option("--learn-masks", help="Learn how much each pixel should count.")
    ] = False,
    front_end: Annotated[
        Literal["whiten", "gradients"] | None, typer.Option(help="Match these, and not the pixels.")
    ] = None,
    natural: Annotated[
        bool, typer.Option("--natural", help="Score against photographs, and not white noise.")
    ] = False,
    color: Annotated[bool, typer.Option("--color", help="Read pictures as RGB.")] = False,
    restarts: Annotated[int, typer.Option(help="Starts to try; the best is kept.")] = 1,
    max_steps: Annotated[int, typer.Option(help="The most EM steps from a start.")] = 100,
    seed: Seed = 0,
    plot: Annotated[Path | None, typer.Option(help="Also draw the templates to this file.")] = None,
    quiet: Quiet = False,
    batch_size: Annotated[
        int | None, typer.Option(help="Use stepwise EM, with this many images a step.")
    ] = None,
    stream: Annotated[
        bool | None, typer.Option(help="Read the images at each step. [default: if over 256 MiB]")
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Keep each step in this file, and carry on from it.")
    ] = None,
    devices: runtime.Devices = None,
    distributed: runtime.Distributed = False,
    coordinator: runtime.Coordinator = None,
    processes: runtime.Processes = None,
    process_id: runtime.ProcessId = None,
    save_templates: SavedTemplates = None,
    save_aligned: SavedAligned = None,
    mirror: Mirror = False,
    deform: Annotated[bool, typer.Option("--deform", help="Let the templates bend.")] = False,
    stiffness: Annotated[
        float | None, typer.Option(help="How hard they are to bend. [default: from the images]")
    ] = None,
) -> None:
    """Learn templates from unaligned images."""
    stacks = [save_templates, save_aligned]
    check_destinations(out, plot, checkpoint, *stacks, inputs=[*sources, mask])
    check_picture_name(plot)
    has_directions = front_end is not None and resolve(front_end).orientations
    if has_directions and save_templates and stack_format(save_templates):
        raise ValueError(f"{save_templates}: templates of gradients have many channels; use .npy")
    if mask and learn_masks:
        raise ValueError("--mask does not go with --learn-masks")
    sharing = runtime.start_devices(devices, distributed, coordinator, processes, process_id)
    support = _read_mask(mask)
    sides = parse_shape(shape) if shape else getattr(support, "shape", None)
    ndim = len(sides) if sides else spatial_axes(sources)
    names, images = io.read_images(sources, ndim=ndim, color=color, lazy=True)
    if any(stacks):
        _check_stacks(stacks, ndim, channels=int(np.prod(images[0].shape[ndim:])))
    with naming(names):
        sides = sides or _default_shape(in_one_frame(images, ndim), ndim, quiet)
    if templates is None:
        templates = int(np.clip(len(images) // _IMAGES_PER_TEMPLATE, 1, _DEFAULT_TEMPLATES))

    with naming(names), _interruptible(checkpoint):
        result = inference.fit_templates(
            jax.random.key(seed),
            images,
            templates,
            sides,
            scales=parse_numbers("--scales", scales),
            rotations=parse_rotations(rotations),
            subpixel=subpixel,
            mask="learn" if learn_masks else support,
            front_end=front_end,
            null="natural" if natural else "gaussian",
            restarts=restarts,
            max_steps=max_steps,
            progress=not quiet,
            batch_size=batch_size,
            stream=stream,
            devices=sharing,
            checkpoint=checkpoint,
            mirror=mirror,
            deform=deform,
            stiffness=stiffness,
        )
    if jax.process_index() > 0:  # Every process has the same model, and the first one saves it.
        return
    save(out, result.model)
    if save_aligned:  # First, since this lists the folders that the others may be written to.
        with scratch_run(save_aligned) as run:
            aligned = AlignedStack(save_aligned, result.model, run)
            for block in ImageStream(sources, ndim, color, quiet=quiet).results(result.model.align):
                aligned.append(*block)
            aligned.write()
    if save_templates:
        write_templates(save_templates, result.model, images[0])
    if plot:
        write_picture(plot, plots.templates(result.model))
    ending = "converged after" if result.converged else "stopped unconverged after"
    steps = steps_text(result.steps)
    print(f"{out}: {templates} templates from {len(images)} images; {ending} {steps}")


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


def align(
    context: typer.Context,
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the first images and their crops to this file.")
    ] = None,
    quiet: Quiet = False,
    save_templates: SavedTemplates = None,
    save_aligned: SavedAligned = None,
    resume: Resume = False,
) -> None:
    """Find each image's template, pose and score."""
    inputs = [model_file, *sources]
    check_destinations(out, plot, save_templates, save_aligned, inputs=inputs)
    check_picture_name(plot)
    model = load_model(model_file, TemplateMixture)
    ndim = model.poses.ndim
    _check_stacks([save_templates], ndim, model.channels)
    _check_stacks([save_aligned], ndim, 1 if model.front_end else model.channels)
    color = model.image_channels in (3, "color")
    with resumable(context, out, inputs, beside=save_aligned) as run:
        stream = ImageStream(sources, ndim, color, quiet=quiet, run=run)
        aligned = save_aligned and AlignedStack(save_aligned, model, run)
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
                write_picture(plot, plots.aligned(model, first, count=_DRAWN))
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
