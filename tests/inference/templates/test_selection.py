import pytest
import twin

from compjax.inference import choose_n_templates

IMAGES = twin.planted(0, twin.smooth_noise(0, (3, 7, 8)), 60, (12, 13))[0]


@pytest.mark.slow
def test_the_planted_count_wins(key):
    choice = choose_n_templates(key, IMAGES, [6, 3, 1], (7, 8), folds=2, progress=False)
    assert (choice.best, len(choice.fit.model.templates)) == (3, 3)
    assert choice.held_out[1] > max(choice.held_out[0], choice.held_out[2])


def test_a_count_that_a_fold_cannot_fill_is_refused(key):
    with pytest.raises(ValueError, match="from 1 to 40"):
        choose_n_templates(key, IMAGES, [2, 41], (7, 8))
