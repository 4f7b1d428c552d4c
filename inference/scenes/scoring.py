"""The log-posterior of a parse that came from anywhere."""

from dataclasses import replace

import jax
import numpy as np
from jaxtyping import Array

from compjax.core.chunking import padded_length, padded_rows
from compjax.core.compiling import stage
from compjax.core.images import Picture
from compjax.core.poses import Pose
from compjax.scenes import Grammar, Parse
from compjax.scenes.chart.inside import Chart, weighted
from compjax.scenes.chart.lattice import Lattice
from compjax.scenes.chart.subtrees import Tree, retrace
from compjax.scenes.posterior import interpretation as posterior
from compjax.scenes.posterior.overlap import Candidates
from compjax.scenes.results.translator import brick_pose
from compjax.scenes.survey import survey
from compjax.scenes.writing.tables import Tables

_LEAST_CAPACITY = 8  # Trees are padded to a power of 2 from here, so that few sizes are compiled.


def log_posterior(grammar: Grammar, image: Picture, parse: Parse) -> float:
    """Score any parse of a picture, as the best parse and the sampler do.

    Args:
        grammar: The prior.
        image: Rows and columns, and perhaps channels.
        parse: From `parse`, a posterior or `grammar.sample`, perhaps with nodes moved, added or
            dropped. Each node stands for the brick nearest to its pose.

    Returns:
        The log-odds against the parse in which all is background; -inf if the prior forbids it.

    Raises:
        ValueError: A node is of an unknown kind, or has parts that its kind cannot have.
    """
    roots, translator = (*parse.objects, *parse.clutter), grammar.translator
    own = [brick_pose(root) for root in roots]
    poses = tuple(dict.fromkeys(own)) or (Pose(),)
    _, lattice, _, evidence = survey(grammar, image, poses)
    if not roots:
        return 0.0
    tables = grammar.tables.without_evidence()
    trees = [
        translator.tree(x, lattice, poses.index(y), tables.nodes)
        for x, y in zip(roots, own, strict=True)
    ]
    capacity = padded_length(len(trees), _LEAST_CAPACITY)
    stacked = padded_rows(jax.tree.map(lambda *x: np.stack(x), *trees), capacity)
    lattice = replace(lattice, turns=np.asarray(parse.turns))  # type: ignore[arg-type]
    return float(
        _score(tables, lattice, evidence.log_ratio, stacked, np.arange(capacity) < len(trees))
    )


@stage("glue")
def _score(tables: Tables, lattice: Lattice, log_ratio: Array, trees: Tree, on: Array) -> Array:
    chart = Chart.of(tables, lattice, weighted(tables, log_ratio))

    def as_candidate(given: Tree) -> Candidates:
        tree, _ = retrace(tables, chart, given)
        return posterior.as_candidate(chart, tree)

    return posterior.log_posterior(jax.vmap(as_candidate)(trees), on)
