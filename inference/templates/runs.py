"""The loop on the host around EM, with its progress bar and its checkpoint."""

import numpy as np

from compjax.inference.checkpoints import CheckpointFile
from compjax.inference.fit import Fit
from compjax.inference.templates.checkpoints import save_states
from compjax.inference.templates.corpus import Corpus
from compjax.inference.templates.em import EMStates, full_em
from compjax.inference.templates.settings import EMSettings
from compjax.inference.templates.starts import Seeder
from compjax.inference.templates.stepwise import stepwise_em
from compjax.io.progress import progress_bar
from compjax.templates.mixture import TemplateMixture


def run_em(
    states: EMStates,
    corpus: Corpus,
    em: EMSettings,
    seeder: Seeder | None,
    file: CheckpointFile | None,
    progress: bool,
) -> list[Fit[TemplateMixture]]:
    """Take every fit to its end, by full or stepwise EM.

    Args:
        states: Where each fit stands.
        corpus: The images.
        em: How to step, and when to stop.
        seeder: What replaces empty templates and seeds the mini-batches; or None for neither.
        file: Where the states are saved after each step, or None.
        progress: Whether this process shows a progress bar.

    Returns:
        The fits, in the order of their numbers.
    """
    if em.batch_size is None:
        rounds = full_em(states, corpus, em, seeder.reseed if seeder else None)
    else:
        assert seeder is not None
        rounds = stepwise_em(states, corpus, em, seeder.seeds)
    done = max(0, *(x.steps for x in states.values()))
    with progress_bar(desc="EM", total=em.max_steps, initial=done, show=progress) as bar:
        for states in rounds:
            save_states(file, states)
            mean = np.mean([x.objective[-1] for x in states.values()])
            bar.set_postfix(objective=f"{mean:.6g}", refresh=False)
            bar.update(max(x.steps for x in states.values()) - bar.n)
    return [states[fit].result() for fit in sorted(states)]
