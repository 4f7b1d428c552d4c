"""Speed and memory of the composition machine: sampling, large backbones, and perturbation."""

import itertools
import logging
import resource
from functools import partial

import jax
import numpy as np
from common import arguments, race, report, timed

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


def sampling() -> None:
    """100,000 interpretations of 200 bricks, here and in pgmpy."""
    from pgmpy.sampling import BayesianModelSampling

    bricks = layered([40] * 5)
    ours = partial(cj.Backbone(bricks).sample, jax.random.key(0), (100_000,))
    sampler = BayesianModelSampling(as_bayesian_network(bricks))
    draws, first = timed(ours)
    seconds = race({"ours": ours}, repeats=5)["ours"]
    frame, theirs = timed(sampler.forward_sample, 100_000, seed=0, show_progress=False)
    gap = (frame[list(bricks)].to_numpy() > 0).mean(axis=0) - np.mean(np.asarray(draws) > 0, axis=0)
    report("100,000 draws of 200 bricks, first call (s)", first)
    report("  later calls (s)", seconds)
    report("  pgmpy's forward sampling (s)", theirs)
    report("  times as fast", theirs / seconds, "20")
    report("  largest difference between the two in any P(on)", np.abs(gap).max())


def scale() -> None:
    """Building and sampling, as the bricks grow in number and in depth."""
    for width, depth in (100, 10), (10_000, 10), (100, 1000), (10, 10_000):
        backbone, built = timed(cj.Backbone, layered([width] * depth))
        sample = partial(backbone.sample, jax.random.key(0), (100,))
        first, later = timed(sample)[1], timed(sample)[1]
        report(f"{width * depth:,} bricks in {depth:,} generations: build (s)", built)
        report("  compile (s)", first - later)
        report("  100 draws (s)", later)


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


def perturbation() -> None:
    """The whole of `perturb`: enumeration, compilation, the witness and the checked loop."""
    backbone, constraints = crowded()
    fit, seconds = timed(inference.perturb, backbone, constraints, tolerance=1e-8)
    report("interpretations", len(backbone.interpretations()))
    report(
        f"  {fit.status.name.lower()}, {fit.check} witness, {fit.steps} sweeps (s)", seconds, "60"
    )
    report("  largest residual", fit.residuals.max(), "1e-8")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    report("  peak memory of the process (GB)", peak / 1e9, "2")


if __name__ == "__main__":
    arguments(__doc__, data=False)
    with jax.enable_x64(True):
        perturbation()  # First, so that the peak memory is its own.
    scale()
    sampling()
