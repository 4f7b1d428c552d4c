import subprocess
import sys

PROBE = """
import sys, jax
before = dict(jax.config.values)
import compjax
assert not jax.live_arrays()
assert before == {name: jax.config.values[name] for name in before}
assert not {"arviz", "matplotlib.pyplot", "numpyro"} & set(sys.modules)
compjax.inference.fit_templates, compjax.models, compjax.plots.templates
assert not jax.live_arrays()
assert not {"arviz", "matplotlib.pyplot"} & set(sys.modules)
"""


def test_importing_has_no_side_effects():
    result = subprocess.run([sys.executable, "-c", PROBE], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
