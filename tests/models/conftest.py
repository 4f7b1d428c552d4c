"""One small fit of each model of the zoo, shared by its own tests and by the contract's."""

import jax
import pytest
import zoo


def _fixture(name, example):
    @pytest.fixture(scope="session", name=name)
    def fitted():
        return example.fit(jax.random.key(0))

    return fitted


globals().update({name: _fixture(name, example) for name, example in zoo.examples().items()})
