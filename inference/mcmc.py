"""MCMC over interpretations, with moves that add, remove and swap whole subtrees.

A proposal passes down the hierarchy once. Any root may be born or die, and any on brick may take
a new state. A brick that becomes named is turned on, and one that loses its parents usually goes
off. The same pass scores the way back, so the Metropolis-Hastings ratio is exact even where
children are shared.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray
from numpyro.infer.mcmc import MCMCKernel
from numpyro.infer.util import log_density as model_log_density
from scipy import special

from compjax.bricks import Backbone, PerturbedPrior, markov
from compjax.bricks.backbone import unbatched
from compjax.bricks.graph import Graph
from compjax.io.validation import check_key, whole_number

MAX_PROPOSAL_TABLE = 2**26  # Entries: half a gibibyte of float64.

# The expected number of each kind of change in one proposal. More go further, and fewer are more
# often accepted. They set how fast a chain mixes, and never its stationary law.
_BIRTHS = 0.6
_DEATHS = 0.5
_STATE_CHANGES = 0.5
_ORPHAN_STAYS = 0.1  # That a brick which loses its parents stays on: the reverse of an adoption.
_EXPLORATION = 0.1  # The share of proposals that is spread evenly, whatever the scores say.

LogLikelihood = Callable[[Int[Array, " brick"]], Array] | Float[ArrayLike, "brick state"]


class SubtreeState(NamedTuple):
    """One chain's state. `acceptance` is the share of the last sample's moves that changed it."""

    z: dict[str, Array]
    log_density: Array
    acceptance: Array
    rng_key: PRNGKeyArray


class SubtreeMoves(MCMCKernel):
    """A kernel for `numpyro.infer.MCMC`. Its samples are interpretations, under the name "x".

    Args:
        target: A `Backbone` or a perturbed prior.
        log_likelihood: A JAX function of an interpretation, or a table with a row for
            each brick and a column for each state, off first. A table also guides the proposals.
        moves: The number of proposals between samples.
        record: A JAX function of an interpretation, whose dict is recorded in place of "x".
    """

    model = None  # ArviZ asks every kernel for one.
    _births: Float[np.ndarray, " brick"]

    def __init__(
        self,
        target: Backbone | PerturbedPrior,
        log_likelihood: LogLikelihood | None = None,
        *,
        moves: int = 16,
        record: Callable[[Array], dict[str, Array]] | None = None,
    ) -> None:
        self._moves, self._record = whole_number("moves", moves), record
        self._target = target
        self._set_up(target, log_likelihood)

    def _set_up(self, prior: Backbone | PerturbedPrior, likelihood: Any) -> None:
        """Score each state by a sum-product inside pass, which counts a shared child twice."""
        backbone = unbatched(prior if isinstance(prior, Backbone) else prior.backbone)
        graph, log_on = backbone.graph, np.asarray(backbone.log_on, np.float64)
        inside_score = np.array(backbone.log_given_on, np.float64)
        if not callable(likelihood):
            shape = (len(log_on), int(graph.n_states.max()) + 1)
            table = np.zeros(shape) if likelihood is None else np.asarray(likelihood, np.float64)
            if table.shape != shape or np.isnan(table).any():
                raise ValueError(f"log_likelihood must be a function, or a table of shape {shape}")
            odds = np.clip(table, -1e6, 1e6) - np.clip(table[:, :1], -1e6, 1e6)
            inside_score += odds[graph.owner, _rank(graph) + 1]
            likelihood = table

        self._backbone, self._likelihood = backbone, likelihood
        for brick in np.argsort(-graph.generation):
            for _, state, child in graph.edges_of(brick):
                below = special.logsumexp(inside_score[graph.states_of(child)])
                inside_score[graph.first_state[brick] + state - 1] += below
        self._set_proposal(graph, inside_score, log_on)

    def _log_density(self, x: Int[Array, " brick"]) -> Float[Array, ""]:
        if callable(self._likelihood):
            return self._target.log_prob(x) + self._likelihood(x)
        return self._target.log_prob(x) + jnp.asarray(self._likelihood)[np.arange(len(x)), x].sum()

    def _set_proposal(self, graph: Graph, inside_score: np.ndarray, log_root: np.ndarray) -> None:
        """Propose states and births by their inside scores, but give each possible one a chance."""
        shape = (len(graph.names), int(graph.n_states.max()))
        if shape[0] * shape[1] > MAX_PROPOSAL_TABLE:
            raise ValueError(f"bricks times states are over the limit of {MAX_PROPOSAL_TABLE:,}")
        logits = np.full(shape, -np.inf)
        logits[graph.owner, _rank(graph)] = np.where(graph.may_be_chosen, inside_score, -np.inf)
        allowed = np.isfinite(logits)
        probs = (1 - _EXPLORATION) * special.softmax(logits, axis=1)
        probs += _EXPLORATION * allowed / allowed.sum(axis=1, keepdims=True)
        p_root = special.expit(special.logsumexp(logits, axis=1) + log_root)
        birth_weights = (p_root + _EXPLORATION * p_root.mean() + 1e-30) * graph.may_be_root
        self._graph, self._state_probs = graph, probs
        self._births = np.minimum(_BIRTHS * birth_weights / (birth_weights.sum() or 1), 0.5)

    @property
    def sample_field(self) -> str:
        """NumPyro's protocol."""
        return "z"

    def postprocess_fn(self, model_args: Any, model_kwargs: Any) -> Callable[[Any], Any]:
        """NumPyro's protocol."""
        return lambda z: self._record(z["x"]) if self._record else z

    def init(
        self,
        rng_key: PRNGKeyArray,
        num_warmup: int,
        init_params: Any = None,
        model_args: Any = (),
        model_kwargs: Any = None,
    ) -> SubtreeState:
        """Start a chain. `numpyro.infer.MCMC` calls this.

        Args:
            rng_key: The source of randomness, or a key for each of several chains.
            num_warmup: Unused.
            init_params: An interpretation to start from, alone or under "x"; by default, a draw.
            model_args: Unused.
            model_kwargs: Unused.

        Returns:
            The first state of each chain.
        """
        check_key(rng_key)

        def start(key: PRNGKeyArray, given: Any) -> SubtreeState:
            key, start_key = jax.random.split(key)
            x = jnp.asarray(self._backbone.sample(start_key) if given is None else given, jnp.int32)
            return SubtreeState({"x": x}, self._log_density(x), jnp.zeros(()), key)

        given = init_params["x"] if isinstance(init_params, dict) else init_params
        typed = jnp.issubdtype(rng_key.dtype, jax.dtypes.prng_key)
        return jax.jit(jax.vmap(start) if rng_key.ndim > 1 - typed else start)(rng_key, given)

    def sample(self, state: SubtreeState, model_args: Any, model_kwargs: Any) -> SubtreeState:
        """Make `moves` proposals in each chain. `numpyro.infer.MCMC` calls this.

        Args:
            state: The state of one chain, or of several together.
            model_args: Unused.
            model_kwargs: Unused.

        Returns:
            The next state of each chain.
        """
        return (jax.vmap(self._sample) if state.log_density.ndim else self._sample)(state)

    def gibbs_fn(
        self, model: Callable[..., Any], site: str, /, *args: Any, **kwargs: Any
    ) -> Callable[..., dict[str, Array]]:
        """These moves as a step of NumPyro's `HMCGibbs`, for a latent `Interpretation`.

        The model's own density accepts or refuses each move. This kernel's target only guides the
        proposals, so it needs the same bricks, and must allow all that the model's prior does.

        Args:
            model: The NumPyro model.
            site: The name of the latent site. Under a plate its members are moved in turn, and
                each move evaluates the whole model.
            *args: The model's arguments, as `MCMC.run` gets them.
            **kwargs: Its keyword arguments.

        Returns:
            The `gibbs_fn` for `HMCGibbs(NUTS(model), gibbs_fn, [site])`.
        """
        return partial(self._gibbs_step, model, site, args, kwargs)

    def _gibbs_step(
        self,
        model: Callable[..., Any],
        site: str,
        args: tuple,
        kwargs: dict[str, Any],
        rng_key: PRNGKeyArray,
        gibbs_sites: dict[str, Array],
        hmc_sites: dict[str, Array],
    ) -> dict[str, Array]:
        given = gibbs_sites[site]

        def joint(rows: Int[Array, "member brick"]) -> Array:
            values = {**hmc_sites, **gibbs_sites, site: rows.reshape(given.shape)}
            return model_log_density(model, args, kwargs, values)[0]

        def move_member(member: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            rows, log_joint = now
            move = partial(self._move, lambda x: joint(rows.at[member].set(x)))
            keys = jax.random.split(jax.random.fold_in(rng_key, member), self._moves)
            (x, log_joint), _ = jax.lax.scan(move, (rows[member], log_joint), keys)
            return rows.at[member].set(x), log_joint

        rows = given.reshape(-1, given.shape[-1]).astype(jnp.int32)
        rows, _ = jax.lax.fori_loop(0, len(rows), move_member, (rows, joint(rows)))
        return {**gibbs_sites, site: rows.reshape(given.shape).astype(given.dtype)}

    def _sample(self, state: SubtreeState) -> SubtreeState:
        keys = jax.random.split(state.rng_key, self._moves + 1)
        start = (state.z["x"], state.log_density)
        (x, log_density), changed = jax.lax.scan(
            partial(self._move, self._log_density), start, keys[1:]
        )
        return SubtreeState({"x": x}, log_density, changed.mean(dtype=float), keys[0])

    def _move(
        self, density: Callable[[Array], Array], now: tuple[Array, Array], key: PRNGKeyArray
    ) -> tuple[Any, Array]:
        """One Metropolis-Hastings step from x and its log-density; and whether x changed."""
        (x, log_density), graph = now, self._graph
        draws = jax.random.uniform(key, (3 * len(x) + 1,))
        switch, redraw, pick = draws[1:].reshape(3, -1)
        named = markov.named(graph.wiring, x)
        p_on, p_redraw = self._move_probs(x, named)
        passed = pick[:, None] > jnp.asarray(self._state_probs.cumsum(axis=1)[:, :-1])
        drawn = jnp.minimum(passed.sum(axis=1, dtype=jnp.int32) + 1, graph.n_states)
        if_on = jnp.where(redraw < p_redraw, drawn, x)

        def descend(_: int, carry: tuple[Array, Array]) -> tuple[Array, Array]:
            is_named = carry[1]
            y = jnp.where(is_named | (switch < p_on), if_on, 0)
            return y, markov.named(graph.wiring, y)

        y, y_named = jax.lax.fori_loop(0, graph.generation.max() + 1, descend, (x, named))
        proposed = density(y)
        log_reverse = self._log_proposal(y, y_named, x, named)
        log_hastings = log_reverse - self._log_proposal(x, named, y, y_named)
        is_impossible = jnp.isneginf(log_density)  # Such a start wanders until it is possible.
        accept = is_impossible | (jnp.log(draws[0]) < proposed - log_density + log_hastings)
        following = jnp.where(accept, y, x), jnp.where(accept, proposed, log_density)
        return following, accept & (y != x).any()

    def _move_probs(self, x: Array, named: Bool[Array, " brick"]) -> tuple[Array, Array]:
        """The chance of being on next if nothing names it then, and of drawing a state if on."""
        graph, on = self._graph, x > 0
        removable, changeable = on & ~named & graph.may_be_off, on & (graph.n_states > 1)
        stays = jnp.where(named, _ORPHAN_STAYS, 1 - _DEATHS / jnp.maximum(removable.sum(), 1))
        p_on = jnp.where(on, stays, self._births) * graph.may_be_root
        p_redraw = jnp.where(on, _STATE_CHANGES / jnp.maximum(changeable.sum(), 1), 1)
        return jnp.where(graph.may_be_off, p_on, 1), p_redraw

    def _log_proposal(self, x: Array, named: Array, y: Array, y_named: Array) -> Array:
        """log q(y | x), given the bricks that each names."""
        p_on, p_redraw = self._move_probs(x, named)
        p_on = jnp.where(y_named, 1, p_on)
        p_state = jnp.asarray(self._state_probs)[np.arange(len(x)), y - 1]
        p_state = p_redraw * p_state + (1 - p_redraw) * (y == x)
        return jnp.where(y > 0, jnp.log(p_on * p_state), jnp.log1p(-p_on)).sum()


def _rank(graph: Graph) -> Int[np.ndarray, " state"]:
    """The position of each on-state among its own brick's, from 0."""
    return np.arange(len(graph.owner)) - graph.first_state[graph.owner]
