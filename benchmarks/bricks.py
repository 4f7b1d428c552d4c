"""Speed and memory of the composition machine: sampling, large backbones, and perturbation."""

import itertools
import logging
import resource
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import race, report, timed

import compjax as cj
from compjax import inference


def layered(widths: list[int]) -> dict[str, cj.Brick]:
    """Generations of bricks with two on-states, each of which names two bricks of the next."""
    rng = np.random.default_rng(0)
    bricks = {}
    for level, (width, below) in enumerate(zip(widths, [*widths[1:], 0], strict=True)):
        for place in range(width):
            near = [f"{level + 1}.{(place + step) % below}" for step in range(3)] if below else []
            children = [near[:2], near[1:]] if below else []
            bricks[f"{level}.{place}"] = cj.Brick(rng.dirichlet([20, 2, 2]), children)
    return bricks


def as_bayesian_network(bricks: dict[str, cj.Brick]) -> object:
    """The same law in pgmpy, with a table for each brick given all its parents."""
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    logging.getLogger("pgmpy").setLevel(logging.ERROR)
    network = DiscreteBayesianNetwork()
    network.add_nodes_from(bricks)
    for name, brick in bricks.items():
        parents = [p for p in bricks if any(name in names for names in bricks[p].children)]
        network.add_edges_from((parent, name) for parent in parents)
        free = np.asarray(brick.probs)
        named = np.append(0, free[1:] / free[1:].sum())
        naming = [[False, *(name in names for names in bricks[p].children)] for p in parents]
        columns = [named if any(case) else free for case in itertools.product(*naming)]
        cardinalities = [len(row) for row in naming]
        network.add_cpds(TabularCPD(name, len(free), np.transpose(columns), parents, cardinalities))
    return network


def bench_sampling(data: Path, out: Path) -> None:
    """100,000 interpretations of 200 bricks, here and in pgmpy."""
    from pgmpy.sampling import BayesianModelSampling

    bricks = layered([40] * 5)
    sampler = BayesianModelSampling(as_bayesian_network(bricks))
    ours = partial(cj.Backbone(bricks).sample, jax.random.key(0), (100_000,))
    theirs = partial(sampler.forward_sample, 100_000, seed=0, show_progress=False)
    draws, first = timed(ours)
    seconds = race({"ours": ours, "pgmpy": theirs}, repeats=3)
    given = "The same law as a Bayesian network, built beforehand; forward sampling"
    report("first call, s", first)
    report("later calls, s", seconds["ours"], np.median)
    report("pgmpy, s", seconds["pgmpy"], np.median, given=given)
    report("times as fast, with our compilation", seconds["pgmpy"] / first, np.median)
    report("times as fast, compiled", seconds["pgmpy"] / seconds["ours"], np.median, target="20")
    shares = [np.mean(np.asarray(x) > 0, axis=0) for x in (draws, theirs()[list(bricks)])]
    report("largest difference in any P(on)", np.abs(np.subtract(*shares)).max())


def bench_scale(data: Path, out: Path) -> None:
    """Building and sampling, as the bricks grow in number and in depth."""
    for width, depth in (100, 10), (10_000, 10), (100, 1000), (10, 10_000):
        backbone, built = timed(cj.Backbone, layered([width] * depth))
        sample = partial(backbone.sample, jax.random.key(0), (100,))
        first, later = timed(sample)[1], timed(sample)[1]
        report(f"{depth} generations of {width}: build, s", built)
        report(f"{depth} generations of {width}: compile, s", first - later)
        report(f"{depth} generations of {width}: 100 draws, s", later)


def crowded() -> tuple[cj.Backbone, list[cj.Constraint]]:
    """Over a million interpretations, with 50 overlapping constraints on pairs of terminals."""
    rng = np.random.default_rng(0)
    leaves = [f"leaf {index}" for index in range(9)]
    groups = {f"group {index}": leaves[index : index + 6] for index in range(4)}
    backbone = cj.Backbone(
        {"root": cj.Brick([0.5, 0.5], [list(groups)])}
        | {name: cj.Brick([0.6, 0.4], [members]) for name, members in groups.items()}
        | {
            name: cj.Brick(rng.dirichlet([8] * (4 + (i in (0, 8)))))
            for i, name in enumerate(leaves)
        }
    )
    cases = [(g, *pair) for g in groups for pair in itertools.combinations(groups[g], 2)]
    constraints = [
        cj.Constraint(
            group,
            attribute=lambda x, a=a, b=b: (x[a] + x[b]) % 3,
            target=rng.dirichlet([60] * 3),
        )
        for group, a, b in cases[:50]
    ]
    return backbone, constraints


def bench_perturbation(data: Path, out: Path) -> None:
    """The whole of `perturb`: enumeration, compilation, the witness and the checked loop."""
    jax.config.update("jax_enable_x64", True)
    backbone, constraints = crowded()
    fit, seconds = timed(inference.perturb, backbone, constraints, tolerance=1e-8)
    print(f"{len(backbone.interpretations()):,} interpretations:", fit)
    report("perturb: s", seconds, target="60")
    report("perturb: sweeps", fit.steps)
    report("perturb: largest residual", fit.residuals.max(), target="1e-8")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    report("perturb: peak GB", peak / 1e9, target="2")
