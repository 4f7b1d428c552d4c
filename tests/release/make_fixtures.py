"""Record what the newest release stores, answers and shows. A file that is there is left alone.

Run it from outside this CHECKOUT, with a copy of commit c345498 at RELEASE:

    PYTHONPATH=RELEASE:CHECKOUT/tests python CHECKOUT/tests/release/make_fixtures.py
"""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import bent
import drawn_plates
import jax
import nibabel
import numpy as np
import shapes
import staged
from release import release_c345498 as release
from release import shown
from release.questions import left_state
from release.record import STOPPED_AT
from scipy import ndimage

import compjax as cj
from compjax import inference, models
from compjax.front_ends.dinov2 import Dinov2

RELEASE, RECORD = Path(cj.__file__).parents[1], release.RECORD
KEY = jax.random.key(0)
QUIET = {"progress": False}
QUICK = {"max_steps": 6, **QUIET}
COLORS = ["red", "blue", "red"]
# The stored axes run inferior to superior, right to left and front to back: 2 x 1 x 1.5 mm.
AFFINE = np.array([[0, -1, 0, 31], [0, 0, -1.5, 12], [2, 0, 0, -40], [0, 0, 0, 1]])


def as_bytes(images):
    return np.rint(np.clip(images, 0, 1) * 255).astype(np.uint8)


def digits(kinds, first, last):
    return as_bytes(np.concatenate([staged.DIGITS[x == staged.LABELS][first:last] for x in kinds]))


def turned(images):
    """Each at an angle of its own, and every third mirrored."""
    flipped = [x[:, ::-1] if index % 3 == 2 else x for index, x in enumerate(images)]
    return np.array(
        [ndimage.rotate(x, 47 * index, reshape=False, order=1) for index, x in enumerate(flipped)]
    )


def patches(seeds):
    """A red or a blue disc on a busy ground, in turn."""
    return as_bytes([shapes.discs(seed, [COLORS[seed % 2]], (32, 32))[0] for seed in seeds])


def organ(seed):
    """A volume with no symmetry, flat along its first axis as thick slices are; and its labels."""
    rng, size = np.random.default_rng(seed), (10, 20, 15)
    voxels = np.moveaxis(np.indices(size), 0, -1) - rng.uniform(-1, 1, 3)
    labels = np.zeros(size, np.uint8)
    for label, center, radii in ((1, (4, 7, 6), (2.2, 5, 3)), (4, (6, 14, 9), (1.5, 2.5, 3.5))):
        radii = np.multiply(radii, rng.uniform(0.9, 1.1, 3))
        labels[np.linalg.norm((voxels - center) / radii, axis=-1) < 1] = label
    grey = ndimage.gaussian_filter(0.2 + 0.6 * (labels == 1) + 0.3 * (labels == 4), 0.5)
    return as_bytes(grey + rng.normal(0, 0.03, size)), labels


def film():
    """A piece of one photograph crosses another, and hides for two frames."""
    frames = np.stack([staged.PHOTOS[4][:72, :96]] * 9)
    thing = ndimage.zoom(staged.PHOTOS[0][20:100, 70:150], 0.4, order=1)
    for t in (0, 1, 2, 3, 6, 7, 8):
        frames[t, 14 + t :, 10 + 3 * t :][:32, :32] = thing
    return as_bytes(frames)


def make_inputs():
    rng = np.random.default_rng(0)
    plates = [drawn_plates.plate(text) for text in ("47K4", "K774")]
    places = zip(plates, (12, 30), (10, 25), (0, 5), strict=True)
    numbers = rng.normal(90, 30, (2, 44, 90))
    for picture, kinds, (top, left) in zip(numbers, ("707", "77"), ((5, 8), (11, 27)), strict=True):
        for place, digit in enumerate(digits(map(int, kinds), 30, 31)):
            picture[top : top + 28, left + 22 * place :][:, :28] += 0.3 * digit
    return {
        "digits": digits((0, 7), 0, 12),
        "unseen digits": digits((0, 7), 20, 24),
        "turned digits": turned(digits((2, 7), 20, 24)),
        "pairs": np.concatenate([digits([0], 0, 8), digits([7], 0, 8)], axis=2),
        "numbers": numbers.clip(0, 255).astype(np.uint8),
        "stages": as_bytes([staged.stage(seed)[0] for seed in (100, 102)]),
        "discs": as_bytes([shapes.discs(50, COLORS)[0]]),
        "patches": patches(range(50, 54)),
        "letters": as_bytes([shapes.letters(50, [(130, False), (250, True)])[0]]),
        "upright letters": as_bytes([shapes.letters(50, [(0, True), (0, False)])[0]]),
        "plates": np.stack([drawn_plates.scene(staged.PHOTOS[3][:100, :170], x) for x in places]),
        "blobs": bent.blobs(1, seed=1)[0][0].astype(np.float32),
        "volume": organ(50)[0],
        "film": film(),
        "bits": rng.random((12, 4)) < 0.5,
    }


def backbone():
    bricks = {
        "pair": cj.Brick([0.5, 0.3, 0.2], [["left", "right"], ["left"]]),
        "left": cj.Brick([0.8, 0.15, 0.05]),
        "right": cj.Brick(p_on=0.0),
    }
    return cj.Backbone(bricks)


def prior():
    leaning = cj.Constraint("pair", 1, attribute=left_state, target=[0, 0.3, 0.7])
    return inference.perturb(backbone(), [leaning]).model


def and_or_graph():
    rules = {"root": [["half", 2], [3]], "half": [[0], [0, 1]]}
    noises = {"foreground_noise": 0.1, "background_noise": 0.2}
    return cj.andor.AndOrGraph.from_rules(rules, 4, {"half": [0.3, 0.7]}, **noises)


def mixture(images, shape, n_templates=2, **options):
    return inference.fit_templates(KEY, images, n_templates, shape, **QUICK, **options).model


def network_mixture():
    pictures = as_bytes([shapes.discs(seed, COLORS)[0] for seed in range(4)])
    with release.stand_in_weights():
        front_end = inference.fit_front_end("dinov2", pictures, stride=16)
        return mixture(pictures, (2, 2), front_end=front_end, start="random")


def terminal(digit, **options):
    return cj.Terminal(mixture(digits([digit], 0, 24), (20, 20)), texts=[str(digit)] * 2, **options)


def posed_grammar():
    own = {"scales": (1, 1.2), "scale_weights": (3, 1)}
    own |= {"rotations": (-15, 0), "rotation_weights": (1, 2)}
    parts = [
        cj.Part("digit", at=(0, -22), role="hundreds", presence=0.8),
        cj.Part("zero", at=(0, 0), role="tens", **own),
        cj.Part("digit", at=(0, 22), role="units"),
    ]
    kinds = {"zero": terminal(0, size=(18, 16)), "seven": terminal(7)}
    kinds["digit"] = cj.Choice(["zero", "seven"], [2, 1], views=True)
    covariance = np.kron(0.5 + np.eye(3), np.diag([1, 1.5]))
    return cj.Grammar(
        kinds | {"number": cj.Composition(parts, covariance=covariance, scale_spread=0.2)}
    )


def constrained_grammar():
    parts = [
        cj.Part("digit", at=(0, -22), role="hundreds", presence=0.8),
        cj.Part("digit", at=(0, 0), role="tens", reach=2),
        cj.Part("digit", at=(0, 22), role="units", reach=2),
    ]
    kinds = {"zero": terminal(0), "seven": terminal(7), "digit": cj.Choice(["zero", "seven"])}
    rules = [
        cj.Constraint("number", attribute=release.same, target=[0.3, 0.7]),
        cj.Constraint("number", attribute=release.is_wide, target=[0.4, 0.6]),
    ]
    return inference.perturb(cj.Grammar(kinds | {"number": cj.Composition(parts)}), rules).model


def rough_grammar():
    kinds = {
        name: cj.Terminal(cj.TemplateMixture.from_templates(digits([x], 0, 1)[:, 4:24, 4:24]))
        for name, x in (("zero", 0), ("seven", 7))
    }
    parts = [cj.Part("zero", (1, -13), spread=2), cj.Part("seven", (-1, 13), presence=0.5)]
    return cj.Grammar(kinds | {"pair": cj.Composition(parts)})


def class_detector():
    pictures, boxes = zip(*(shapes.discs(seed, COLORS) for seed in range(6)), strict=True)
    return models.fit_detector(KEY, pictures, boxes=boxes, labels=[COLORS] * 6, **QUIET)


def turning_detector():
    angles = [0, 0, 0, 40, 100, 160, 215, 290]
    drawn = [shapes.letters(seed, [(x, seed in (4, 6))]) for seed, x in enumerate(angles)]
    pictures, boxes, _ = zip(*drawn, strict=True)
    options = {"rotations": "any", "mirror": True, "front_end": "gradients"}
    return models.fit_detector(KEY, pictures, boxes=boxes, **options, **QUIET)


def landmarks(poses, **options):
    pictures, _, places = zip(*map(shapes.letters, range(len(poses)), poses), strict=True)
    points = dict(zip(shapes.ENDS, np.moveaxis(places, 2, 0), strict=True))
    if "swap" in options:
        flips, foot, top = np.array(poses)[..., 1:] > 0, points["foot"], points["top"]
        points |= {"foot": np.where(flips, top, foot), "top": np.where(flips, foot, top)}
    model = models.fit_landmarks(KEY, pictures, points, kind="F", **options, **QUIET)
    assert model.leeway > 0  # The release has one.
    return model


def reader():
    plain = models.fit_reader(KEY, alphabet="47K", format=["????", "DDDDD"], **QUIET)
    rule = cj.Constraint("????", attribute=release.ends_alike, target=[0.2, 0.8])
    return plain.constrained(KEY, [rule])


def classifier(images, labels, **options):
    return models.fit_classifier(KEY, images, labels, **options, **QUIET)


ROUND = {"rotations": "any", "mirror": True}
TRAINING = digits((0, 7), 0, 12)
MODELS = {
    "backbone": backbone,
    "prior": prior,
    "and_or_graph": and_or_graph,
    "bernoulli_mixture": lambda: cj.andor.BernoulliMixture.from_templates(
        [[1, 1, 0, 0], [0, 0.9, 1, 0.2]], 0.1, [0.4, 0.6]
    ),
    "bandpass_front_end": lambda: inference.fit_front_end("bandpass", stride=2),
    "color_front_end": lambda: inference.fit_front_end("color", patches(range(8)), stride=2),
    "color_gradients_front_end": lambda: inference.fit_front_end(
        "color gradients", patches(range(8)), stride=3, blur=0.5
    ),
    "dinov2": Dinov2.pretrained,
    "summing_mixture": lambda: mixture(
        digits((2, 7), 0, 12), (22, 22), rotations=(-15, 0, 15), mirror=True, register=False
    ),
    "registering_mixture": lambda: mixture(
        turned(digits((2, 7), 0, 12)), (24, 24), scales=(0.9, 1.1), **ROUND
    ),
    "turning_mixture": lambda: mixture(
        turned(digits((2, 7), 0, 12)),
        (10, 10),
        front_end=inference.fit_front_end("gradients", stride=2),
        law="beta",
        null="natural",
        **ROUND,
    ),
    "bending_mixture": lambda: mixture(TRAINING, (24, 24), deform=True),
    "function_mixture": lambda: mixture(TRAINING, (10, 10), front_end=release.slopes),
    "network_mixture": network_mixture,
    "background": lambda: models.fit_background(
        KEY, n_templates=3, shape=(7, 7), patch=(9, 9), max_patches=600, **QUICK
    ),
    "whole_classifier": lambda: classifier(
        TRAINING, ["zero"] * 12 + ["seven"] * 12, method="whole", n_templates=2, max_steps=6
    ),
    "framing_classifier": lambda: classifier(digits((0, 7, 9), 0, 2), [0, 0, 7, 7, 9, 9]),
    "turning_classifier": lambda: classifier(
        digits((2, 7), 0, 2), [2, 2, 7, 7], front_end="pixels", **ROUND
    ),
    "color_classifier": lambda: classifier(patches(range(6)), COLORS[:2] * 3, front_end="color"),
    "picture_atlas": lambda: models.fit_atlas(KEY, *bent.blobs(8), **QUIET),
    "volume_atlas": lambda: models.fit_atlas(
        KEY, *map(np.array, zip(*map(organ, range(6)), strict=True)), shape=(8, 17, 12), **QUIET
    ),
    "posed_grammar": posed_grammar,
    "constrained_grammar": constrained_grammar,
    "rough_grammar": rough_grammar,
    # Its file grows with the square of the channels, and the default twelve would take 1.5 MB.
    "tracker": lambda: models.fit_tracker(
        KEY, film()[0], (14, 10, 32, 32), front_end=cj.templates.FrontEnd(4, stride=4), **QUIET
    ),
    "class_detector": class_detector,
    "turning_detector": turning_detector,
    "crop_detector": lambda: models.fit_detector(KEY, staged.crops(16), n_parts=2, **QUIET),
    "landmarks": lambda: landmarks([[(0, False), (0, True)]] * 6, front_end="pixels"),
    "turning_landmarks": lambda: landmarks(
        [[(45 * seed, False), (100 - 70 * seed, seed < 3)] for seed in range(6)],
        front_end="gradients",
        swap=[("foot", "top")],
        **ROUND,
    ),
    "reader": reader,
}


def record_models():
    if not (path := RECORD.folder / "inputs.npz").exists():
        np.savez_compressed(path, **make_inputs())
    for name, make in MODELS.items():
        if not (path := RECORD.folder / f"{name}.cjx").exists():
            cj.save(path, make())
    for name in RECORD.fits:
        if not RECORD.checkpoint(name).exists():
            RECORD.carry_on(name, RECORD.checkpoint(name), STOPPED_AT)


def record_answers():
    path = RECORD.folder / "numbers.npz"
    numbers = dict(np.load(path)) if path.exists() else {}
    for name in (*RECORD.questions, *RECORD.fits):
        if any(x.startswith(f"{name}/") for x in numbers):
            continue
        if name in RECORD.questions:
            answers = RECORD.ask(name)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                answers = RECORD.carry_on(name, shutil.copy(RECORD.checkpoint(name), scratch))
        numbers |= {f"{name}/{what}": x for what, x in answers.items()}
        np.savez_compressed(path, allow_pickle=False, **numbers)


def record_scans():
    """What the commands made of NIfTI files that are neither RAS nor of 1 mm."""
    if (RECORD.folder / "scan.poses.csv").exists():
        return

    def write(path, voxels):
        path.parent.mkdir(exist_ok=True)
        nibabel.save(nibabel.Nifti1Image(voxels, AFFINE), path)

    write(RECORD.folder / "scan.nii.gz", organ(50)[0])
    with tempfile.TemporaryDirectory() as scratch:
        for seed in range(6):
            for folder, voxels in zip(("images", "labels"), organ(seed), strict=True):
                write(Path(scratch, folder, f"{seed}.nii.gz"), voxels)
        for line in (
            f"train atlas {scratch}/images --labels {scratch}/labels --out scan_atlas.cjx",
            f"fit {scratch}/images --templates 1 --shape 8x16x12 --out scan_mixture.cjx",
            "segment scan_atlas.cjx scan.nii.gz --out scan.labels.nii.gz",
            "align scan_mixture.cjx scan.nii.gz --out scan.poses.csv",
        ):
            words = [sys.executable, "-m", "compjax", *line.split(), "--quiet"]
            subprocess.run(words, cwd=RECORD.folder, check=True)


def record_code():
    """The fenced blocks; and as a last one, the commands and flags that stand in the text."""
    shown.FOLDER.mkdir(exist_ok=True)
    pages = [RELEASE / "README.md", *RELEASE.glob("docs/*.md")]
    for path in (*pages, *RELEASE.glob("notebooks/*.ipynb")):
        code = shown.fenced(path)
        prose = re.sub(r"(?ms)^```.*?^```", "", path.read_text()) if path in pages else ""
        lines = re.findall(r"(?m)^    (compjax .*)", prose)
        lines += re.findall(r"`((?:compjax |--\w)[^`\n]*)`", prose)
        if lines:
            code.append(("console", "".join(f"{x}\n" for x in dict.fromkeys(lines))))
        if code:
            text = "\n".join(f"```{language}\n{block}```\n" for language, block in code)
            (shown.FOLDER / f"{path.name}.txt").write_text(text)


if __name__ == "__main__":
    if RECORD.folder.is_relative_to(RELEASE):
        raise SystemExit("compjax was imported from this checkout; put the release on PYTHONPATH")
    RECORD.folder.mkdir(exist_ok=True)
    record_models()
    record_answers()
    record_scans()
    record_code()
