"""A root's law of size, a terminal's context, and the uncertainty of a part's place."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

import compjax as cj
from compjax import inference
from compjax.scenes.writing.tables import log_scale_share

PATTERN = np.random.default_rng(0).normal(size=(5, 5))
TEMPLATES = cj.TemplateMixture.from_templates(PATTERN[None])


def test_the_share_of_a_scale_is_student_s_law_with_a_floor():
    scales = np.array([0.1, 0.7, 1, 1.5])
    law = stats.t(4, scale=0.2)
    expected = np.maximum(law.pdf(np.log(scales)) / law.pdf(0), 0.02)
    np.testing.assert_allclose(
        np.exp(log_scale_share(np.full(4, 0.2), scales)), expected, rtol=1e-4
    )
    assert log_scale_share(0.0, 3.0) == 0


@pytest.mark.slow
def test_a_parse_pays_for_an_unusual_size_and_boxes_only_a_terminal_s_own_size():
    def best(spread):
        whole = cj.Choice(["mark"], scale_spread=spread, views=True)
        grammar = cj.Grammar({"mark": cj.Terminal(TEMPLATES, p_on=0, size=(3, 2)), "whole": whole})
        return inference.parse(grammar, picture, [2.0], n_objects=1).objects[0]

    picture = np.pad(np.kron(PATTERN, np.ones((2, 2))), 8)
    even, narrow = best(None), best(0.5)
    assert narrow.score - even.score == pytest.approx(float(log_scale_share(0.5, 2.0)), abs=1e-3)
    assert (narrow.kind, narrow.view, narrow.box[2:]) == ("whole", "mark", (6, 4))


@pytest.mark.slow
def test_a_part_s_spread_is_that_of_its_posterior():
    picture = np.random.default_rng(1).normal(size=(24, 24))
    picture[8:13, 9:14] += 20 * PATTERN.T
    anchor = cj.Terminal(cj.TemplateMixture.from_templates(PATTERN.T[None]), p_on=0)
    weak = replace(TEMPLATES, law=cj.templates.ExponentialLaw(np.full(1, 1.0)), null="sphere")
    parts = [cj.Part("anchor", reach=0), cj.Part("weak", (8, 0), spread=1.0, reach=2)]
    kinds = {"anchor": anchor, "weak": cj.Terminal(weak, p_on=0), "whole": cj.Composition(parts)}
    part = inference.parse(cj.Grammar(kinds), picture, n_objects=1).objects[0].parts["weak"]

    (scores,), steps = weak.scan(picture), np.indices((5, 5)).reshape(2, -1).T - 2
    places = steps + np.array([18, 11])
    odds = scores.log_ratio[*(places - 2).T] - np.square(steps).sum(axis=1) / (2 + 2 / 12)
    variance = special.softmax(odds) @ np.square(places - part.center).sum(axis=1)
    assert part.spread == pytest.approx(np.sqrt(variance + 2 / 12), rel=1e-3)
