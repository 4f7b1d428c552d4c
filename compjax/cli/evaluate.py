"""`compjax evaluate`: the usual figure for a kind of model, and its worst mistakes."""

from pathlib import Path

from compjax.cli.flags.applying import EvaluateFlags
from compjax.cli.searching import (
    search_flags,
)
from compjax.commands.arguments import load_ready
from compjax.commands.console import note
from compjax.commands.destinations import check_picture_name
from compjax.commands.evaluation import SEARCH_FLAGS, Evaluation
from compjax.commands.output import write_picture, write_rows
from compjax.commands.registry import judge, register_the_zoo
from compjax.figures.mistakes import mistake_sheet
from compjax.io.cells import valid_text


def evaluate(flags: EvaluateFlags) -> None:
    """`compjax evaluate`."""
    model_file, overlap, within = flags.model_file, flags.overlap, flags.within
    plot = flags.plot or Path(f"{model_file.stem}.mistakes.png")
    check_picture_name(plot)
    if overlap is not None and not 0 < overlap <= 1:
        raise ValueError(f"--overlap must be above 0 and at most 1, not {overlap:g}")
    if within is not None and not within > 0:
        raise ValueError(f"--within must be a distance above 0, not {within:g}")
    search = search_flags(flags.scales, flags.rotations, flags.mirror, flags.threshold)
    register_the_zoo()
    model = load_ready(model_file, *sorted(judge.registry.keys() - {object}, key=str, reverse=True))
    poses = flags.scales, flags.rotations, flags.mirror
    given = dict(zip(SEARCH_FLAGS, (*poses, flags.threshold or None), strict=True))
    given |= {"--split": flags.split, "--overlap": overlap, "--within": within}
    given = {flag: value for flag, value in given.items() if value is not None}
    job = Evaluation(
        model_file, flags.annotations, flags.folder, given, search, (flags.out, plot), flags.quiet
    )
    report = judge(model, job)

    print(report, flush=True)
    if flags.out:
        cells = ([None if x != x else x for x in row] for row in report.rows)  # NaN is left blank.
        write_rows(flags.out, [report.header, *cells])
    names, title = list(map(valid_text, report.names)), "\n".join(report.summary[:2])
    write_picture(plot, mistake_sheet(report.mistakes, report.pictures, names, title))
    note(f"{plot}: the worst mistakes" if report.mistakes else f"{plot}: no mistakes to show")
