"""What a check digit is worth, on noisy codes that are sampled from a grammar."""

from pathlib import Path

import jax
import jax.numpy as jnp
from common import report, timed

import compjax as cj
from compjax import inference
from compjax.templates import ExponentialLaw

KEY, LENGTH, PICTURES = jax.random.key(0), 5, 200


def codes(rate: float) -> cj.Grammar:
    """Rows of the built-in digits' means, at half their size. The lower `rate`, the noisier."""
    images, labels = cj.datasets.digits()
    kinds: dict = {}
    for digit in range(10):
        mean = images[labels == digit].mean(axis=0).reshape(14, 2, 14, 2).mean(axis=(1, 3))
        law = ExponentialLaw(jnp.array([rate]))
        model = cj.TemplateMixture.from_templates(mean[None, 1:-1, 2:-2], law=law)
        kinds[str(digit)] = cj.Terminal(model, p_on=0, texts=[str(digit)])
    parts = [
        cj.Part("digit", (0, 13 * (x - LENGTH // 2)), spread=0.5, reach=1, role=f"place {x}")
        for x in range(LENGTH)
    ]
    return cj.Grammar(kinds | {"digit": cj.Choice(list(kinds)), "code": cj.Composition(parts)})


def checks(x: object) -> jax.Array:
    """As in a bar code, the digits count once and three times in turn."""
    return sum((1 + 2 * (i % 2)) * x[f"place {i}"].choice for i in range(LENGTH)) % 10 == 0


def bench_check_digit(data: Path, out: Path) -> None:
    for rate in (3.0, 4.0):
        plain, rule = codes(rate), cj.Constraint("code", attribute=checks, target=[0, 1])
        fit, seconds = timed(inference.perturb, plain, [rule])
        report(f"rate {rate}: perturbing, s", seconds)
        keys = jax.random.split(KEY, PICTURES)
        scenes = [fit.model.sample(key, (24, 80), {"code": 1}, overhang=False) for key in keys]
        for name, grammar in (("plain", plain), ("checked", fit.model)):
            right = [
                inference.parse(grammar, picture, n_objects=1).objects[0].text
                == truth.objects[0].text
                for picture, truth in scenes
            ]
            report(f"rate {rate}, {name}", right)
