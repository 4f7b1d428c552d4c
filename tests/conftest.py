import os
from pathlib import Path

# Workers, make's targets and later runs share what has been compiled. JAX reads this on import.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")

import huggingface_hub.constants
import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings

# Nearly all of the tests' time is compilation, which these flags halve. The notebooks run without.
_QUICK = "--xla_backend_optimization_level=1"
if jax.__version_info__ < (0, 11):
    _QUICK += " --xla_cpu_use_fusion_emitters=false"
os.environ.setdefault("XLA_FLAGS", _QUICK)

matplotlib.use("agg")
jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=300)
settings.load_profile(os.environ.get("HYPOTHESIS_PROFILE", "seeded"))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share fitted models go to one process: those of a file, and those of the zoo."""
    zoo = Path(__file__).parent / "models"
    for item in items:
        group = "zoo" if item.path.is_relative_to(zoo) else item.nodeid.partition("::")[0]
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(autouse=True, scope="session")
def hub_settings(tmp_path_factory):
    """Hides the model hub and its cache, from child processes too; and gives its real settings.

    So a default fit has the built-in front end, on every machine.
    """
    hidden = {"HF_HUB_OFFLINE": True, "HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub"))}
    real = {name: getattr(huggingface_hub.constants, name) for name in hidden}
    real_folder = os.environ.get("COMPJAX_DINOV2", "")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("COMPJAX_DINOV2", raising=False)
        for name, value in hidden.items():
            patch.setattr(huggingface_hub.constants, name, value)
            patch.setenv(name, str(value))
        yield real, real_folder


@pytest.fixture
def real_weights(hub_settings, monkeypatch):
    """For a `slow` test that needs DINOv2's own weights, which it may download."""
    from compjax.front_ends import dinov2
    from compjax.io import pretrained

    settings, folder = hub_settings
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("COMPJAX_DINOV2", folder)
    pretrained._fetched.cache_clear()
    yield
    pretrained._fetched.cache_clear()
    dinov2._weights.cache_clear()


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="module")
def quick_compilation():
    """For a file whose time all goes on compiling."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.fixture(autouse=True, scope="module")
def _room_to_compile():
    """XLA crashes when its programs have used up the 65,530 memory maps that Linux allows."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def compilations():
    """The names of the programs that XLA compiles during a test."""
    names = []

    def note(event, _, fun_name="", **__):
        names.extend([fun_name] * event.endswith("backend_compile_duration"))

    jax.monitoring.register_event_duration_secs_listener(note)
    yield names
    jax.monitoring.unregister_event_duration_listener(note)
