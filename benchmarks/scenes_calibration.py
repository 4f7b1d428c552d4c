"""Whether stated probabilities are frequencies, on scenes that are drawn from their own grammar."""

import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from common import report
from matplotlib.figure import Figure
from scipy import ndimage

import compjax as cj
from compjax import inference
from compjax.scenes import Node
from compjax.templates import BetaLaw

SIZE, SCENES, SCALES = (96, 96), 300, (0.8, 1.0, 1.25)
EDGES = np.array([0.01, 0.1, 0.3, 0.7, 0.9, 1.0])
WELL_FILLED = 100
WEAK, STRONG = 0.27, 0.6


def faces(correlation: float, p_on: float) -> cj.Grammar:
    """Two eyes and a mouth that may be missing. Each matches its window by about `correlation`."""
    noise = np.random.default_rng(0).normal(size=(2, 1, 9, 9))
    patterns = ndimage.gaussian_filter(noise, (0, 0, 1, 1))
    mean = (1 + correlation) / 2
    law = BetaLaw(jnp.array([100 * mean]), jnp.array([100 * (1 - mean)]))
    eye, mouth = (cj.Terminal(cj.TemplateMixture.from_templates(x, law=law)) for x in patterns)
    parts = [
        cj.Part("eye", (-6, -7), spread=0.6, role="left"),
        cj.Part("eye", (-6, 7), spread=0.6, role="right"),
        cj.Part("mouth", (6, 0), spread=0.6, presence=0.8),
    ]
    return cj.Grammar({"eye": eye, "mouth": mouth, "face": cj.Composition(parts, p_on=p_on)})


def same(node: Node, true: Node) -> bool:
    """The rule of `ParsePosterior`: boxes of one size would overlap by half."""
    size = np.multiply((21, 23), np.sqrt(node.scale * true.scale))
    shared = np.maximum(1 - np.abs(np.subtract(node.center, true.center)) / size, 0).prod()
    return bool(shared >= 2 / 3)


def claims(correlation: float, scales: tuple[float, ...]) -> np.ndarray:
    """For each best parse's objects and rivals: the probability, and if it is true."""
    grammar, found = faces(correlation, 4e-4 / len(scales)), []
    for key in jax.random.split(jax.random.key(0), SCENES):
        picture, truth = grammar.sample(key, SIZE, scales=scales)
        posterior = inference.sample_parses(
            jax.random.fold_in(key, 1), grammar, picture, scales, draws=100, progress=False
        )
        for node in (*posterior.parse.objects, *posterior.rivals):
            is_true = any(same(node, true) for true in truth.objects)
            found.append((node.probability, is_true))
    return np.array(found, float)


def reliability(name: str, found: np.ndarray) -> np.ndarray:
    """Report each bin; return the mean probability and the frequency of the well-filled ones."""
    bins = np.digitize(found[:, 0], EDGES[1:-1])
    rows = {index: found[bins == index] for index in np.unique(bins)}
    for index, own in rows.items():
        report(f"{name}, from {EDGES[index]}: stated", own[:, 0])
        report(f"{name}, from {EDGES[index]}: true", own[:, 1])
    points = np.array([own.mean(axis=0) for own in rows.values() if len(own) >= WELL_FILLED])
    report(f"{name}: gap", np.abs(np.diff(points)).max(), target="0.05")
    return points


def bench_reliability(data: Path, out: Path) -> None:
    warnings.simplefilter("ignore", inference.FitWarning)  # Chains this short sometimes disagree.
    figure = Figure(figsize=(4.5, 4.5), layout="constrained")
    ax = figure.subplots(subplot_kw={"xlabel": "stated probability", "ylabel": "frequency"})
    ax.plot([0, 1], [0, 1], color="0.8")
    for strength, correlation in (("weak", WEAK), ("strong", STRONG)):
        for scales in ((1.0,), SCALES):
            name, found = f"{strength}, {len(scales)} scales", claims(correlation, scales)
            ax.plot(*reliability(name, found).T, "o-", label=name)
    ax.legend()
    figure.savefig(out / "scenes_calibration.png")
