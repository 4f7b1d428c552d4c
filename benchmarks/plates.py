"""The plate reader on US crops, beside OpenALPR and Tesseract."""

import csv
import io
import os
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path

import jax
import numpy as np
from common import pooled, report, timed
from PIL import Image

import compjax as cj
from compjax import models
from compjax.scenes import Parse

Row = dict[str, str]
CHARACTERS = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"


def split(folder: Path, name: str) -> tuple[list[Row], list[np.ndarray]]:
    with (folder / "labels.csv").open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == name]
    return rows, [cj.io.read_image(folder / row["file"]) for row in rows]


def plain(text: str | None) -> str:
    """The labels mostly write the letter O as 0, so the two count as equal."""
    return (text or "").replace("O", "0")


def fitted(name: str, data: Path, crops: list, texts: list[str], **options: str) -> models.Reader:
    with np.load(data / "plate_chars.npz") as archive:
        images, labels = archive["images"], archive["label"]
    examples = {str(label): images[labels == label] for label in np.unique(labels)}
    fit = (models.fit_reader, jax.random.key(0), crops, texts)
    reader, seconds = timed(*fit, examples=examples, progress=False, **options)
    report(f"{name}: training, s", seconds)
    return reader


def us_reader(data: Path) -> models.Reader:
    rows, crops = split(data / "plates_us", "train")
    texts, alphabet = [plain(row["text"]) for row in rows], plain(CHARACTERS)
    return fitted("US", data, crops, texts, alphabet=alphabet)


def parse_all(reader: models.Reader, pictures: Sequence[np.ndarray], what: str) -> list[Parse]:
    parses, seconds = zip(*(timed(reader.parse, picture) for picture in pictures), strict=True)
    report(f"{what}: s", seconds, np.median)
    return list(parses)


def edits(first: str, second: str) -> int:
    costs = list(range(len(second) + 1))
    for row, a in enumerate(first, start=1):
        above, costs = costs, [row]
        for column, b in enumerate(second):
            costs.append(min(above[column] + (a != b), above[column + 1] + 1, costs[-1] + 1))
    return costs[-1]


def report_texts(
    who: str, read: Iterable[str | None], rows: list[Row], given: str = ""
) -> np.ndarray:
    truths = [plain(row["text"]) for row in rows]
    errors = np.array([edits(plain(a), b) for a, b in zip(read, truths, strict=True)])
    lengths = np.array(list(map(len, truths)))
    report(who, errors == 0, given=given)
    characters = np.column_stack([np.maximum(lengths - errors, 0), lengths])
    report(f"{who}: characters", characters, pooled, given=given)
    return errors == 0


def report_confidence(confidence: np.ndarray, right: np.ndarray) -> None:
    for low, high in ((0, 0.5), (0.5, 0.9), (0.9, 0.99), (0.99, 1.01)):
        within = (low <= confidence) & (confidence < high)
        report(f"from {low}: plates", within.sum())
        report(f"from {low}: right", right[within].sum())

    def area(crops: Sequence[int]) -> float:
        stated, is_right = confidence[crops], right[crops]
        return (np.sign(stated[is_right, None] - stated[~is_right]).mean() + 1) / 2

    report("area under the ROC curve", range(len(right)), area)


def tesseract(crop: np.ndarray) -> str:
    """One line of capitals and digits, from the band of a US plate that holds its number."""
    band, file = crop[len(crop) // 4 : len(crop) * 4 // 5], io.BytesIO()
    size = (round(band.shape[1] * 48 / len(band)), 48)
    Image.fromarray((band * 255).astype(np.uint8)).resize(size).save(file, "png")
    command = ["tesseract", "-", "-", "--psm", "7", "-c", f"tessedit_char_whitelist={CHARACTERS}"]
    alone = os.environ | {"OMP_THREAD_LIMIT": "1"}
    done = subprocess.run(
        command, input=file.getvalue(), capture_output=True, env=alone, check=True
    )
    return "".join(done.stdout.decode().split())


def bench_us(data: Path, out: Path) -> None:
    reader, (rows, crops) = us_reader(data), split(data / "plates_us", "test")
    for who, model in (("US", reader), ("US, unperturbed", reader.unperturbed())):
        best = [next(iter(found.objects), None) for found in parse_all(model, crops, who)]
        right = report_texts(who, (plate and plate.text for plate in best), rows)
        if model is reader:
            report_confidence(np.array([x.probability if x else 0 for x in best]), right)


def bench_peers(data: Path, out: Path) -> None:
    rows, crops = split(data / "plates_us", "test")
    given = "Its published output; it was not trained on this training split"
    report_texts("OpenALPR", (row["openalpr_text"] for row in rows), rows, given)
    given = "The band that holds the number, and the alphabet; no training"
    report_texts("Tesseract", map(tesseract, crops), rows, given)
