from pathlib import Path

import pytest

import compjax as cj

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    ("name", "line"),
    [("backbone", "left, right"), ("perturbed_prior", "factors from 0.25 to 1.5")],
)
def test_show_describes_and_draws(command, tmp_path, name, line):
    status, out, _ = command("show", FIXTURES / f"{name}_v1.cjx", "--plot", tmp_path / "graph.png")
    assert not status
    assert line in out
    # About 0.005 of it is ink, by the version of matplotlib.
    assert (cj.io.read_image(tmp_path / "graph.png") < 0.5).mean() > 0.003
