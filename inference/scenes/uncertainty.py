"""How sure a parse is: MCMC on the survivors."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, PRNGKeyArray
from numpyro import diagnostics
from numpyro.infer import MCMC

from compjax.inference.fit import FitWarning
from compjax.inference.mcmc import SubtreeMoves
from compjax.inference.scenes.parsing import best_interpretation, root_scores
from compjax.inference.scenes.survival import survivors
from compjax.io.keys import check_key
from compjax.io.progress import numpyro_progress
from compjax.scenes import Grammar, Node, Parse
from compjax.scenes.scene import Scene
from compjax.templates.poses import whole_number

_THRESHOLD = -10.0
_SLACK = 8.0
_BEAM = 12
_MAX_RIVALS = 32
_LEAST_PROBABILITY = 0.01
_LEAST_OVERLAP = 0.5
_MAX_R_HAT = 1.1


@dataclass(frozen=True, eq=False)
class ParsePosterior:
    """The best parse with a probability on each node, and the evidence that the chains mixed.

    A node counts as present in a draw if an on brick of its kind has a box that overlaps its own
    by half or more (intersection over union).

    Attributes:
        parse: The best parse.
        rivals: Objects that it leaves out, but that have a probability of 0.01 or more.
        names: A name for each node, such as "face 0/nose".
        probability: For each of those, the share of the draws in which it is present.
        r_hat: Split R-hat. NaN where every draw agrees, which says nothing about mixing.
        ess: The effective sample size, and NaN likewise.
        mcmc: NumPyro's run, or None if nothing in the picture was worth sampling.
    """

    parse: Parse
    rivals: tuple[Node, ...]
    names: tuple[str, ...]
    probability: Float[np.ndarray, " node"]
    r_hat: Float[np.ndarray, " node"]
    ess: Float[np.ndarray, " node"]
    mcmc: Any

    def to_arviz(self) -> Any:
        """The draws of `present`, along the coordinate `node`, and of `n_objects`."""
        import arviz

        if self.mcmc is None:
            raise ValueError("there are no draws, since nothing in the picture came near a match")
        labels = {"coords": {"node": list(self.names)}, "dims": {"present": ["node"]}}
        return arviz.from_numpyro(self.mcmc, log_likelihood=False, **labels)

    def __repr__(self) -> str:
        """A table of the nodes, without the unlikely objects and their parts."""
        width = max(map(len, ("node", *self.names)))
        lines, root, likely = [f"{'node':<{width}}  probability  r_hat    ess"], None, True
        for name, p, r_hat, ess in zip(
            self.names, self.probability, self.r_hat, self.ess, strict=True
        ):
            if not name.startswith(f"{root}/"):
                root, likely = name, p >= _LEAST_PROBABILITY
            mixing = "    constant" if np.isnan(r_hat) else f"{r_hat:5.2f} {ess:6.0f}"
            lines += [f"{name:<{width}}  {p:11.3f}  {mixing}"] * int(likely)
        return "\n".join(lines)


def sample_parses(
    key: PRNGKeyArray,
    grammar: Grammar,
    image: ArrayLike,
    scales: Sequence[float] = (1.0,),
    *,
    chains: int = 4,
    draws: int = 500,
    progress: bool = True,
) -> ParsePosterior:
    """The best parse of a picture, with the posterior probability of each object and part.

    Each chain runs for `draws` samples of warm-up and `draws` more that are kept.
    """
    check_key(key)
    whole_number("chains", chains)
    whole_number("draws", draws, least=4)
    scene = survivors(grammar, image, scales, threshold=_THRESHOLD, slack=_SLACK, beam=_BEAM)
    best = best_interpretation(scene)
    scores = root_scores(scene, best)
    boxes = _boxes(scene)
    rivals = _rivals(scene, best, boxes)
    if not best and not rivals:
        nothing = np.zeros(0)
        return ParsePosterior(scene.parse({}, {}), (), (), nothing, nothing, nothing, None)

    likeliest = dict(enumerate(scene.first_state.tolist()))
    names: dict[int, str] = {}
    for index, root in enumerate([*sorted(scores, key=lambda root: -scores[root]), *rivals]):
        label = f"{grammar.compiled[scene.kind[root]].name} {index}"
        _name(scene, best if root in scores else likeliest, root, label, names)
    alike = np.array([_alike(scene, boxes, brick) for brick in names]).reshape(-1, len(boxes))

    def record(x: Array) -> dict[str, Array]:
        present = jnp.any(alike & (x > 0)[None], axis=1)
        return {"present": present.astype(int), "n_objects": ((x > 0) & scene.is_object).sum()}

    kernel = SubtreeMoves(scene, record=record)
    lengths = {"num_warmup": draws, "num_samples": draws, "num_chains": chains}
    with numpyro_progress(progress) as has_bar:
        mcmc = MCMC(kernel, **lengths, chain_method="vectorized", progress_bar=has_bar)
        mcmc.run(key)
    present = np.asarray(jax.device_get(mcmc.get_samples(group_by_chain=True))["present"], float)
    probability = present.mean(axis=(0, 1))
    by_brick = dict(zip(names, probability.tolist(), strict=True))
    likely = [root for root in rivals if by_brick[root] >= _LEAST_PROBABILITY]
    return ParsePosterior(
        scene.parse(best, scores, by_brick),
        tuple(scene.node(likeliest, root, by_brick) for root in likely),
        tuple(names.values()),
        probability,
        *_mixing(present, list(names.values())),
        mcmc,
    )


def _boxes(scene: Scene) -> Float[np.ndarray, "brick 4"]:
    extents = np.array([kind.extent for kind in scene.grammar.compiled])[scene.kind]
    half = extents * scene.scale[:, None] * scene.grammar.stride / 2
    return np.hstack([scene.center - half, scene.center + half])


def _alike(scene: Scene, boxes: np.ndarray, brick: int) -> Bool[np.ndarray, " brick"]:
    sides = np.minimum(boxes[:, 2:], boxes[brick, 2:]) - np.maximum(boxes[:, :2], boxes[brick, :2])
    shared, areas = np.maximum(sides, 0).prod(axis=1), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
    overlaps = shared >= _LEAST_OVERLAP * (areas + areas[brick] - shared)
    return overlaps & (scene.kind == scene.kind[brick])


def _rivals(scene: Scene, best: dict[int, int], boxes: np.ndarray) -> list[int]:
    """The most promising objects that are not the same as one another, or as one of `best`."""
    odds = scene.promise[scene.first_state] + scene.terms.log_root
    odds[~scene.is_object] = -np.inf
    for brick in best:
        odds[_alike(scene, boxes, brick)] = -np.inf
    rivals: list[int] = []
    while np.isfinite(odds.max(initial=-np.inf)) and len(rivals) < _MAX_RIVALS:
        rivals.append(int(odds.argmax()))
        odds[_alike(scene, boxes, rivals[-1])] = -np.inf
    return rivals


def _name(scene: Scene, on: dict[int, int], brick: int, name: str, names: dict[int, str]) -> None:
    names.setdefault(brick, name)
    state = on[brick]
    if rules := scene.grammar.compiled[scene.kind[brick]].rules:
        for role, child in zip(rules[scene.rule[state]].roles, scene.children[state], strict=False):
            if child >= 0:
                _name(scene, on, int(child), f"{name}/{role}", names)


def _mixing(present: np.ndarray, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    r_hat, ess = np.full((2, len(names)), np.nan)
    varies = present.std(axis=(0, 1)) > 0
    if varies.any():
        with np.errstate(divide="ignore", invalid="ignore"):
            r_hat[varies] = diagnostics.split_gelman_rubin(present[..., varies])
            ess[varies] = diagnostics.effective_sample_size(present[..., varies])
        if np.nanmax(r_hat) > _MAX_R_HAT:
            worst = int(np.nanargmax(r_hat))
            message = f"the chains disagree on {names[worst]!r} (R-hat {r_hat[worst]:.2f})"
            warnings.warn(f"{message}; ask for more draws", FitWarning, stacklevel=3)
    return r_hat, ess
