"""The state of a grammar's fit between steps, which is also what its checkpoint holds."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from compjax.inference.grammars.counts import Counts
from compjax.inference.grammars.maximisation import has_m_step
from compjax.io.schema import check_shapes
from compjax.io.storage import storable
from compjax.scenes import Grammar, Terminal
from compjax.scenes.writing.kinds import Kind

Kinds = tuple[tuple[str, Kind], ...]


@storable("grammar_checkpoint")
@dataclass(frozen=True, eq=False)
class GrammarCheckpoint:
    """All that `fit_grammar` needs to carry on, but for the front end and evidence that is fixed.

    Attributes:
        fingerprints: The name and a checksum of each thing that decides the result.
        history: The kinds of the last sound model, after those of earlier steps if they are kept.
        objective: That of each model so far.
        counts: The arrays of the `Counts` under the last model, or of their running average.
        ending: The `Status` with which the fit ended, or None while more steps could help.
        targets: Those of the constraints, for each model of `history`.
        perturbation_counts: The last two fields of the `Counts`. Format 2 has none.
    """

    fingerprints: tuple[tuple[str, str], ...]
    history: tuple[Kinds, ...] = ()
    objective: Float[np.ndarray, " step"] = field(default_factory=lambda: np.zeros(0, np.float32))
    counts: tuple[Any, ...] = ()
    ending: int | None = None
    targets: tuple[tuple[Any, ...], ...] = ()
    perturbation_counts: tuple[Any, ...] = ()

    @property
    def steps(self) -> int:
        """The number of steps that led to the last model; -1 until the start has been scored."""
        return len(self.objective) - 1

    def advanced(
        self, grammar: Grammar, objective: float, counts: Counts, keep_history: bool
    ) -> Self:
        """The state with one more model."""
        earlier = self.history if keep_history else ()
        history = (*earlier, with_front_end(tuple(grammar.kinds.items()), None))
        trace = np.array([*np.asarray(self.objective), objective])
        own = tuple(np.asarray(constraint.target) for constraint in grammar.constraints)
        targets = (*(self.targets if keep_history else ()), own)
        found: Any = {"counts": counts.leaves, "perturbation_counts": tuple(counts[-2:])}
        return replace(self, history=history, objective=trace, targets=targets, **found)

    def _check_stored(self) -> None:
        check_shapes(self, objective=(np.size(self.objective),))
        if np.size(self.objective) and not (self.history and Counts.has_leaves(len(self.counts))):
            raise ValueError("history or counts are missing")

    def __repr__(self) -> str:
        return f"GrammarCheckpoint(at step {max(self.steps, 0)})"


def with_front_end(kinds: Kinds, front_end: Any) -> Kinds:
    """The kinds that EM can change, seen through another front end or none."""
    kept = [(name, x) for name, x in kinds if has_m_step(x) or not isinstance(x, Terminal)]

    def seen(kind: Any) -> Kind:
        if not isinstance(kind, Terminal):
            return kind
        return replace(kind, templates=replace(kind.templates, front_end=front_end))

    return tuple((name, seen(kind)) for name, kind in kept)
