"""How sure a parse is: the posterior by MCMC, summed up node by node."""

import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray
from numpyro import diagnostics

from compjax.core.images import Picture
from compjax.core.randomness import host_generator
from compjax.inference.fit import FitWarning
from compjax.inference.scenes.chains import ParseMCMC, run_chains
from compjax.inference.scenes.draws import Draws, posed_draws
from compjax.inference.scenes.search import (
    as_parse,
)
from compjax.io.lazy import LazySequence
from compjax.io.validation import whole_number
from compjax.scenes import Grammar, Node, Parse
from compjax.scenes.chart.lattice import Rotations

# Rivals and readings that are rarer than these are left out, to keep the lists short.
LEAST_PROBABILITY = 0.01
_LEAST_ALTERNATIVE = 0.001
_MAX_R_HAT = 1.1  # The customary bound.
# A few draws that differ from all the rest raise R-hat, but move no probability. So a warning also
# needs two chains whose probabilities differ by more than this.
_LEAST_DISAGREEMENT = 0.1
POSE = ("row", "column", "scale", "rotation", "mirrored")


@dataclass(frozen=True, eq=False)
class ParsePosterior:
    """The best parse with a probability on each node, and the evidence that the chains mixed.

    A root counts as present in a draw if an on brick of its kind, of between half and twice its
    size, lies so near that boxes of one size would overlap by half (intersection over union). A
    part must be as near, and fill that role of that whole. One that the best parse leaves missing
    counts as present wherever it fills its role.

    The draws of a `models.Detector` are exact and independent, so their R-hat is 1.

    Attributes:
        parse: The best parse.
        rivals: Objects that it leaves out, but that have a probability of 0.01 or more.
        names: A name for each node, such as "face 0/nose".
        probability: For each of those, the share of the draws in which it is present.
        r_hat: Split R-hat. NaN where every draw agrees, which says nothing about mixing.
        ess: The effective sample size, and NaN likewise.
        mcmc: NumPyro's run, whose samples are those of `to_arviz`.
        draws: Each draw as a whole `Parse`, chain after chain. It is built when it is asked for.
        readings: Every text that a node has in some draw.
    """

    parse: Parse
    rivals: tuple[Node, ...]
    names: tuple[str, ...]
    probability: Float[np.ndarray, " node"]
    r_hat: Float[np.ndarray, " node"]
    ess: Float[np.ndarray, " node"]
    mcmc: Any
    draws: Sequence[Parse] = ()
    readings: tuple[str, ...] = ()

    def to_arviz(self) -> Any:
        """Convert the draws for ArviZ, which must be installed.

        The variables along the coordinate `node` are `present`; the node's `row`, `column`,
        `scale`, `rotation` and `mirrored`; and its `reading`, an index into `readings`, or else -1.
        The law of a pose is that given presence: draws that lack the node repeat those that have
        it, and only if none has is it NaN. The repeats flatter a pose's R-hat and effective sample
        size, so judge mixing by `present`. ArviZ gives NaN for those of a constant.

        Returns:
            ArviZ's record of the draws of `n_objects`, `log_posterior` and the nodes' variables.
        """
        import arviz

        dims = {name: ["node"] for name in ("present", "reading", *POSE)}
        labels = {"coords": {"node": list(self.names)}, "dims": dims}
        return arviz.from_numpyro(self.mcmc, log_likelihood=False, **labels)

    def __repr__(self) -> str:
        """A table of the nodes, without the unlikely objects and their parts."""
        width = max(map(len, ("node", *self.names)))
        lines, root, likely = [f"{'node':<{width}}  probability  r_hat    ess"], None, True
        for name, p, r_hat, ess in zip(
            self.names, self.probability, self.r_hat, self.ess, strict=True
        ):
            if not name.startswith(f"{root}/"):
                root, likely = name, p >= LEAST_PROBABILITY
            mixing = "    constant" if np.isnan(r_hat) else f"{r_hat:5.2f} {ess:6.0f}"
            if likely:
                lines.append(f"{name:<{width}}  {p:11.3f}  {mixing}")
        return "\n".join(lines)


def sample_parses(
    key: PRNGKeyArray,
    grammar: Grammar,
    image: Picture,
    scales: Sequence[float] = (1.0,),
    *,
    chains: int = 4,
    draws: int = 500,
    progress: bool = True,
    rotations: Rotations = (0.0,),
    mirror: bool = False,
    n_objects: int | None = None,
    threshold: float = 0.0,
) -> ParsePosterior:
    """Find the best parse of a picture, and by MCMC the probability of each object and part.

    Args:
        key: The source of randomness.
        grammar: The prior.
        image: Rows and columns, and perhaps channels. Masked pixels give no evidence.
        scales: The sizes to look for, relative to the grammar's own.
        chains: The number of Markov chains.
        draws: Each runs for this many samples of warm-up, and as many more that are kept.
        progress: Show a progress bar on standard error.
        rotations: The angles to look for, in degrees anticlockwise, or "any".
        mirror: Whether to look for mirror images too.
        n_objects: The number of objects, if it is known.
        threshold: That of `parse`, for the best parse. It changes no probability.

    Returns:
        The best parse and its rivals, the chains' diagnostics, and the draws.

    Examples:
        >>> key, (digits, labels) = jax.random.key(0), cj.datasets.digits()
        >>> seven = cj.TemplateMixture.from_templates(digits[labels == 7][:1, 6:26, 4:24])
        >>> grammar = cj.Grammar({"seven": cj.Terminal(seven)})
        >>> picture = np.pad(digits[labels == 7][0], [(4, 8), (30, 32)])
        >>> posterior = inference.sample_parses(key, grammar, picture, draws=100)
        >>> print(f"{posterior.parse.objects[0].probability:.1f}")
        1.0
    """
    rng = host_generator(key)
    chains, draws = whole_number("chains", chains), whole_number("draws", draws, least=4)
    mcmc, poses = ParseMCMC(chains, draws, progress), grammar.poses(scales, rotations, mirror)
    run = run_chains(key, mcmc, grammar, image, poses, threshold, n_objects)
    trees = posed_draws(rng, run.chart, run.seen, mcmc.get_samples())
    drawn = Draws(grammar, poses, run.shape, chains * draws, *trees)
    return _summary(mcmc, as_parse(grammar, run.best, poses, run.shape), drawn)


def _summary(mcmc: ParseMCMC, best: Parse, draws: Draws) -> ParsePosterior:
    """Find each node of the best parse and of its rivals in every draw, and record that."""
    roots = draws.roots.posed.tree.symbol[:, 0]
    is_object = np.asarray(draws.grammar.tables.symbols.is_object)[roots]
    matches = _Matches(draws, rows={}, texts={})
    known = [matches.root(x, f"{x.kind} {i}") for i, x in enumerate((*best.objects, *best.clutter))]
    unlisted = _rivals(draws, best.objects, is_object)
    rivals = [
        matches.root(x, f"{x.kind} {i}", rows) for i, (x, rows) in enumerate(unlisted, len(known))
    ]

    rows = np.array(list(matches.rows.values()), int).reshape(-1, draws.count).T
    readings = tuple(sorted({text for texts in matches.texts.values() for text in texts} - {""}))
    codes = {text: code for code, text in enumerate(readings)}
    filled = np.array([_filled(own) for own in rows.T], int).reshape(-1, draws.count).T
    samples = {name: np.append(draws.nodes[name], [np.nan])[filled] for name in POSE}
    samples |= {"present": (rows >= 0).astype(int), "reading": np.full(rows.shape, -1)}
    for column, name in enumerate(matches.rows):
        if name in matches.texts:
            samples["reading"][:, column] = [codes.get(text, -1) for text in matches.texts[name]]
    samples["n_objects"] = np.bincount(draws.draw[is_object], minlength=draws.count)
    samples["log_posterior"] = np.bincount(draws.draw, draws.roots.gain, draws.count)
    by_chain = (mcmc.num_chains, mcmc.num_samples)
    samples = {name: x.reshape(*by_chain, *x.shape[1:]) for name, x in samples.items()}
    mcmc.record(samples)
    r_hat, ess = _mixing(samples["present"].astype(float), list(matches.rows))
    n_objects = len(best.objects)
    return ParsePosterior(
        parse=replace(best, objects=tuple(known[:n_objects]), clutter=tuple(known[n_objects:])),
        rivals=tuple(rivals),
        names=tuple(matches.rows),
        probability=samples["present"].mean(axis=(0, 1)),
        r_hat=r_hat,
        ess=ess,
        mcmc=mcmc,
        draws=LazySequence(draws.parse, range(draws.count)),
        readings=readings,
    )


def _filled(rows: Int[np.ndarray, " draw"]) -> Int[np.ndarray, " draw"]:
    """Each -1 takes a row of the others, evenly and in order, which keeps their law."""
    found, gaps = rows[rows >= 0], np.flatnonzero(rows < 0)
    if not len(found):
        return rows
    filled = rows.copy()
    filled[gaps] = found[
        ((np.arange(len(gaps)) + 0.5) * len(found) // max(len(gaps), 1)).astype(int)
    ]
    return filled


class _Matches(NamedTuple):
    """For each named node and each draw: its row of `draws.nodes` or -1, and its text there."""

    draws: Draws
    rows: dict[str, Int[np.ndarray, " draw"]]
    texts: dict[str, list[str]]

    def root(self, node: Node, name: str, among: np.ndarray | None = None) -> Node:
        """A root and its parts, with their probabilities. It may match only rows `among` these."""
        rows, shared = self.draws.matching(node)
        rows = rows[np.argsort(shared)]  # The closest is written last.
        return self._annotated(node, name, rows if among is None else rows[np.isin(rows, among)])

    def _annotated(self, node: Node, name: str, rows: np.ndarray) -> Node:
        own = self.rows[name] = np.full(self.draws.count, -1)
        own[self.draws.draw[self.draws.nodes["tree"][rows]]] = rows
        alternatives: Mapping[str, float] | None = None
        if node.text is not None:
            self.texts[name] = [self.draws.text(row) if row >= 0 else "" for row in own.tolist()]
            counts = Counter(filter(None, self.texts[name]))
            shares = ((text, count / counts.total()) for text, count in counts.most_common())
            alternatives = {text: share for text, share in shares if share >= _LEAST_ALTERNATIVE}
        parts = {}
        for role, part in node.parts.items():
            filling = self.draws.filling(own[own >= 0], role)
            filling = self.draws.matching(part, filling)[0] if part.present else filling
            parts[role] = self._annotated(part, f"{name}/{role}", filling)
        return replace(
            node, parts=parts, probability=float(np.mean(own >= 0)), alternatives=alternatives
        )


def _rivals(
    draws: Draws, objects: Sequence[Node], is_object: np.ndarray
) -> list[tuple[Node, np.ndarray]]:
    """The likely objects that are none of `objects`, each with the rows that are its alone."""
    table, found = draws.nodes, []
    free = (table["index"] == 0) & is_object[table["tree"]]
    for node in objects:
        free[draws.matching(node)[0]] = False
    # Greedy non-maximum suppression: the best tree that is left stands for all that match it.
    order = np.flatnonzero(free)
    for row in order[np.argsort(-draws.roots.gain[table["tree"][order]])].tolist():
        if free[row]:
            tree = table["tree"][row]
            node = replace(draws.node(tree), score=float(draws.roots.gain[tree]))
            rows = draws.matching(node)[0]
            rows = rows[free[rows]]
            free[rows] = False
            probability = len(np.unique(draws.draw[table["tree"][rows]])) / draws.count
            if probability >= LEAST_PROBABILITY:
                found.append((probability, node, rows))
    return [(node, rows) for _, node, rows in sorted(found, key=lambda x: -x[0])]


def _mixing(present: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Split R-hat and effective sample size, from (chain, draw, node). It warns of poor mixing."""
    r_hat, ess = np.full((2, len(names)), np.nan)
    varies = present.std(axis=(0, 1)) > 0
    if varies.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[varies] = diagnostics.split_gelman_rubin(present[..., varies])
            ess[varies] = diagnostics.effective_sample_size(present[..., varies])
        apart = np.ptp(present.mean(axis=1), axis=0) > _LEAST_DISAGREEMENT
        if (worrying := np.where(apart, np.nan_to_num(r_hat), 0)).max() > _MAX_R_HAT:
            worst = int(worrying.argmax())
            message = f"the chains disagree on {names[worst]!r} (R-hat {r_hat[worst]:.2f})"
            warnings.warn(f"{message}; ask for more draws", FitWarning, stacklevel=4)
    return r_hat, ess
