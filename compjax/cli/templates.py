"""`compjax fit` and `compjax align`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import jax
import numpy as np
import typer
from tqdm import tqdm

from compjax import inference, io, plots, save
from compjax.cli import runtime
from compjax.cli.arguments import (
    ModelFile,
    Quiet,
    Seed,
    Sources,
    load_model,
    naming,
    parse_numbers,
    parse_shape,
)
from compjax.cli.output import (
    check_destination,
    check_picture_destination,
    write_picture,
    write_tables,
)
from compjax.cli.streaming import ImageStream
from compjax.inference.fit import steps_text
from compjax.templates import Alignment, TemplateMixture

_DEFAULT_TEMPLATES = 16
_IMAGES_PER_TEMPLATE = 8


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
    rotations: Annotated[str, typer.Option(help="Degrees anticlockwise, such as -10,0,10.")] = "0",
    subpixel: Annotated[int, typer.Option(help="Places a pixel; 2 adds half-pixel shifts.")] = 1,
    mask: Annotated[
        Path | None, typer.Option(help="A picture of the template's shape, white where it counts.")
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
) -> None:
    """Learn templates from unaligned images."""
    check_destination(out, inputs=[*sources, *filter(None, [mask])])
    check_picture_destination(plot, inputs=[*sources, out, *filter(None, [mask])])
    check_destination(checkpoint, inputs=[*sources, out, *filter(None, [mask, plot])])
    if mask and learn_masks:
        raise ValueError("--mask does not go with --learn-masks")
    sharing = runtime.start_devices(devices, distributed, coordinator, processes, process_id)
    support = None if mask is None else io.read_image(mask) > 0.5
    sides = parse_shape(shape) if shape else None if support is None else support.shape
    names, images = io.read_images(sources, ndim=len(sides) if sides else 2, color=color, lazy=True)
    if sides is None:
        unlike = images[:1] if isinstance(images, np.ndarray) else images
        sizes = {x.shape[:2] for x in tqdm(unlike, "sizes", leave=False, delay=1, disable=quiet)}
        sides = tuple(np.maximum(np.min(list(sizes), axis=0) * 3 // 4, 2))
    if templates is None:
        templates = int(np.clip(len(images) // _IMAGES_PER_TEMPLATE, 1, _DEFAULT_TEMPLATES))

    with naming(names), _interruptible(checkpoint):
        result = inference.fit_templates(
            jax.random.key(seed),
            images,
            templates,
            sides,
            scales=parse_numbers("--scales", scales),
            rotations=parse_numbers("--rotations", rotations),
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
        )
    if jax.process_index() > 0:  # Every process has the same model, and the first one saves it.
        return
    save(out, result.model)
    if plot:
        write_picture(plot, plots.templates(result.model))
    ending = "converged after" if result.converged else "stopped unconverged after"
    steps = steps_text(result.steps)
    print(f"{out}: {templates} templates from {len(images)} images; {ending} {steps}")


@contextmanager
def _interruptible(checkpoint: Path | None) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint and checkpoint.exists():
            print(f"compjax: stopped; the same command resumes from {checkpoint}", file=sys.stderr)
        raise


def align(
    model_file: ModelFile,
    sources: Sources,
    out: Annotated[Path | None, typer.Option(help="A CSV file. [default: standard output]")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Also draw the first images and their crops to this file.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Find each image's template, pose and score."""
    check_destination(out, inputs=[model_file, *sources])
    check_picture_destination(plot, inputs=[model_file, *sources, *filter(None, [out])])
    model = load_model(model_file, TemplateMixture)
    stream = ImageStream(sources, model.poses.ndim, color=model.channels == 3, quiet=quiet)

    def tables() -> Iterator[dict[str, Any]]:
        for index, (names, images, pose) in enumerate(stream.results(model.align)):
            if plot and index == 0:
                write_picture(plot, plots.aligned(model, images, pose))
            yield pose_table(names, pose)

    write_tables(out, tables())
    if out:
        print(f"{out}: poses of {stream.done} images", file=sys.stderr)
    stream.finish()


def pose_table(names: Sequence[str], pose: Alignment) -> dict[str, Any]:
    """The columns that `align` writes. x is the last spatial axis, y the one before it."""
    center = dict(zip("xyz", np.asarray(pose.center).T[::-1], strict=False))
    rest = {name: getattr(pose, name) for name in ("scale", "rotation", "correlation", "score")}
    numbers = {"template": pose.template, **center, **rest}
    return {"file": names, **{name: column.tolist() for name, column in numbers.items()}}
