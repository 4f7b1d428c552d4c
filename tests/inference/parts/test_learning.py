from dataclasses import replace

import numpy as np
import pytest
import staged
from scipy import optimize

import compjax as cj
from compjax.core.clustering import unit_rows
from compjax.core.poses import Pose
from compjax.inference.parts.learning import SVMs
from compjax.inference.parts.margins import biases, fit_svms
from compjax.inference.parts.odds import Odds, as_margins, fit_odds
from compjax.inference.parts.tiles import Gallery, Tiles
from compjax.scenes.survey import survey
from compjax.templates import FrontEnd, PoseGrid


def test_each_machine_reaches_the_optimum_of_its_own_costs():
    rng, signs = np.random.default_rng(0), np.repeat([1.0, -1.0], [10, 50])
    windows = unit_rows(rng.normal(size=(60, 12)) + np.outer(signs > 0, np.arange(12) / 6))
    costs = rng.random((2, 60)) * (rng.random((2, 60)) > 0.3)
    found = fit_svms(windows, signs, costs, np.zeros((2, 13)))

    def objective(weights, own):
        slack = np.maximum(1 - signs * (windows @ weights[:-1] + biases(weights)), 0)
        return weights @ weights / 2 + own @ slack**2

    for weights, own in zip(found, costs, strict=True):
        best = optimize.minimize(objective, np.zeros(13), (own,)).x
        np.testing.assert_allclose(weights, best, atol=1e-4)


def test_the_odds_of_two_gaussians_are_their_likelihood_ratio():
    rng = np.random.default_rng(0)
    odds = fit_odds(rng.normal(3, 1, 20_000), rng.normal(0, 1, 400_000), 20_000, 100)
    assert (odds.slope, odds.offset) == pytest.approx((3, -4.5), rel=0.05)


def test_a_few_examples_that_are_all_right_give_no_certainty():
    background = np.random.default_rng(0).normal(-1, 0.1, 10_000)
    few, many = (fit_odds(np.ones(24), background, count, 1000) for count in (3, 300))
    assert few.slope < many.slope
    assert few.slope + few.offset - np.log(1000) == pytest.approx(np.log(10), abs=0.1)


@pytest.mark.parametrize("offset", [2, 40, -400])
def test_evidence_scores_as_its_margins_and_odds_say(offset):
    templates = unit_rows(np.random.default_rng(0).normal(size=(2, 4, 4, 1))).reshape(1, 2, 4, 4, 1)
    gains, biases = np.array([[3.0, 5.0]]), np.array([[-1.0, -1.4]])
    evidence = as_margins(SVMs(templates, gains, biases), Odds(8, offset, 0), FrontEnd(0))
    s = np.linspace(-0.9, 0.9, 7)
    found = evidence.log_joints(np.tile(s, (1, 2, 1)), np.ones((1, 1, 1)))[0]
    np.testing.assert_allclose(found, 8 * (gains.T * np.arctanh(s) + biases.T) + offset, atol=1e-3)


@pytest.mark.slow
def test_a_tile_holds_the_cells_that_a_parse_sees():
    picture, pose = staged.PHOTOS[2][:160, :160], Pose(1.25, 90.0, True)
    front = FrontEnd(8, stride=4, blur=0.5, shrink=2)
    patterns = np.random.default_rng(0).random((1, 3, 3, 8))
    templates = cj.TemplateMixture.from_templates(patterns, PoseGrid((3, 3)))
    terminal = cj.Terminal(replace(templates, front_end=front))
    seen = survey(cj.Grammar({"any": terminal}), picture, [pose]).seen.values[0]
    tiles = Tiles(np.zeros(1, int), np.full((1, 2), 79.5), 5 * pose.turn[None])
    np.testing.assert_allclose(
        Gallery([picture[..., None]]).cells(front, tiles, 32)[0], seen, atol=0.02
    )
