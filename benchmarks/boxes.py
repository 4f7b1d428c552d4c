"""Detectors from the boxes of a few pictures, on six sets; and their peers, which run apart."""

from pathlib import Path
from typing import Any

import box_peers
import numpy as np
from common import report, timed
from hiding import report_levels, without_hiding
from judging import Detections, Judged, judged, mean_precision, report_threshold, report_trust
from marked import LOW_THRESHOLD, Marked, fit, splits

from compjax.scenes import Parse


def ours(
    name: str, train: Marked, test: Marked, out: Path, target: str = "", **options: Any
) -> tuple[list[Parse], list[Judged]]:
    """Every figure comes from one parse of each picture, at a low threshold."""
    model, seconds = timed(fit, train, **options)
    print(model)
    report(f"{name}: training, s", seconds, target="90")
    runs = [timed(model.parse, picture, threshold=LOW_THRESHOLD) for picture in test.pictures]
    parses = [parse for parse, _ in runs]
    pictures = list(map(judged, map(Detections.of, parses), test.boxes, test.labels))
    report(name, pictures, mean_precision, target=target)
    report_threshold(name, pictures)
    report_trust(name, parses, pictures)
    report(f"{name}: a picture, s", [seconds for _, seconds in runs], np.median)
    model.parse(test.pictures[0]).draw(test.pictures[0]).figure.savefig(out / f"{name}.png")
    return parses, pictures


def bench_faces(data: Path, out: Path) -> None:
    train, test = splits(data, "faces")
    report_levels("faces", test, *ours("faces", train, test, out, "0.85"))


def bench_faces_without_hiding(data: Path, out: Path) -> None:
    name, (train, test) = "faces without hiding", splits(data, "faces")
    with without_hiding():
        report_levels(name, test, *ours(name, train, test, out))


def bench_aquarium(data: Path, out: Path) -> None:
    ours("aquarium", *splits(data, "aquarium"), out, "0.45")


def bench_cards(data: Path, out: Path) -> None:
    ours("cards", *splits(data, "cards"), out, "0.7")


def bench_pedestrians(data: Path, out: Path) -> None:
    ours("pedestrians", *splits(data, "pedestrians"), out, "0.92")


def bench_raccoons(data: Path, out: Path) -> None:
    ours("raccoons", *splits(data, "raccoons"), out, "0.93")


def bench_particles(data: Path, out: Path) -> None:
    ours("particles", *splits(data, "particles"), out, "0.98", exhaustive=False)


def bench_peers_faces(data: Path, out: Path) -> None:
    box_peers.on_dinov2("faces", *splits(data, "faces"))


def bench_peers_aquarium(data: Path, out: Path) -> None:
    box_peers.on_dinov2("aquarium", *splits(data, "aquarium"))


def bench_peers_cards(data: Path, out: Path) -> None:
    box_peers.on_dinov2("cards", *splits(data, "cards"))


def bench_peers_pedestrians(data: Path, out: Path) -> None:
    box_peers.on_dinov2("pedestrians", *splits(data, "pedestrians"), with_svm=True)


def bench_peers_raccoons(data: Path, out: Path) -> None:
    box_peers.on_dinov2("raccoons", *splits(data, "raccoons"), with_svm=True)


def bench_peers_particles(data: Path, out: Path) -> None:
    box_peers.matcher("particles", *splits(data, "particles"))
