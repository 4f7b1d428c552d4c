"""One fit, as real processes: on one device, on four, in two processes, and killed."""

import os
import signal
import socket
import time

import bent
import jax
import numpy as np
import processes
import pytest
import twin

import compjax as cj

# Faint templates keep EM busy for some steps, and 61 images divide evenly among no devices.
IMAGES = twin.planted(0, twin.smooth_noise(0, (3, 7, 8)), 61, (12, 13), noise=3.0)[0]
FIT = "fit images.npy --templates 3 --shape 7x8 --max-steps 6 --quiet"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds the images, the unbroken fit on one device, and the cache that it left."""
    folder = tmp_path_factory.mktemp("fits")
    np.save(folder / "images.npy", IMAGES)
    status, output, errors = processes.run(folder, f"{FIT} --out plain.cjx")
    assert status == 0, errors
    assert "after 6 steps" in output
    return folder


@pytest.fixture(scope="module")
def start(folder):
    """JAX's log of a second run, which leaves a checkpoint of the start."""
    line = f"{FIT} --max-steps 0 --out unfitted.cjx --checkpoint start.cjx"
    return processes.run(folder, line, JAX_LOG_COMPILES="1")[2]


def assert_matches_plain(path):
    found, plain = (jax.tree.leaves(cj.load(x)) for x in (path, path.with_name("plain.cjx")))
    for ours, theirs in zip(found, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.slow
def test_a_second_run_finds_its_step_compiled(folder, start):
    assert "cache hit for 'jit__block_sums'" in start
    assert any((folder / "cache" / "compjax").iterdir())


@pytest.mark.slow
def test_four_devices_carry_on_as_one_would(folder, start):
    line = f"{FIT} --out four.cjx --checkpoint start.cjx --devices 4"
    status, _, errors = processes.run(folder, line, JAX_LOG_COMPILES="1")
    assert status == 0, errors[-2000:]
    assert "'images': 4" in errors
    assert_matches_plain(folder / "four.cjx")


@pytest.mark.slow
def test_two_devices_bend_as_one_would(folder):
    np.save(folder / "blobs.npy", bent.blobs(21)[0])
    line = "fit blobs.npy --templates 1 --shape 20x20 --deform --quiet"
    for devices in (1, 2):
        status, _, errors = processes.run(folder, f"{line} --devices {devices} --out {devices}.cjx")
        assert status == 0, errors
    one, two = (cj.load(folder / f"{x}.cjx") for x in (1, 2))
    np.testing.assert_allclose(two.templates, one.templates, atol=5e-3)
    np.testing.assert_allclose(two.bending.stiffness, one.bending.stiffness, rtol=0.05)


@pytest.mark.slow
def test_two_processes_match_one_and_the_first_writes(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"{FIT} --coordinator 127.0.0.1:{port} --processes 2 --checkpoint both.cjx --process-id"
    with (
        processes.started(folder, f"{line} 0 --out first.cjx") as first,
        processes.started(folder, f"{line} 1 --out second.cjx") as second,
    ):
        endings = [processes.ending(first), processes.ending(second)]
    assert [status for status, *_ in endings] == [0, 0], endings
    assert_matches_plain(folder / "first.cjx")
    assert not (folder / "second.cjx").exists()
    assert cj.load(folder / "both.cjx").steps == 6


@pytest.mark.slow
def test_the_other_processes_stay_while_the_first_writes(folder):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    line = f"{FIT} --coordinator 127.0.0.1:{port} --processes 2 --out late.cjx --process-id"
    patience = {"SHUTDOWN_SECONDS": "1"}
    with (
        processes.started(folder, f"{line} 0", STOP="SIGSTOP 1", **patience) as first,
        processes.started(folder, f"{line} 1", **patience) as second,
    ):
        os.waitpid(first.pid, os.WUNTRACED)
        time.sleep(3)
        assert second.poll() is None
        first.send_signal(signal.SIGCONT)
        endings = [processes.ending(first), processes.ending(second)]
    assert [status for status, *_ in endings] == [0, 0], endings
    assert_matches_plain(folder / "late.cjx")


@pytest.mark.slow
def test_a_fit_that_is_stopped_again_and_again_ends_as_an_unbroken_one(folder):
    line, state = f"{FIT} --out resumed.cjx --checkpoint state.cjx", folder / "state.cjx"
    with processes.started(folder, line) as searching:
        while not state.exists() and searching.poll() is None:
            time.sleep(0.005)
        searching.kill()
        assert processes.ending(searching)[0] == -signal.SIGKILL

    # A fresh fit writes before its search, after it, and then steps 0, 1, 2 and so on.
    assert processes.run(folder, line, STOP="SIGKILL 5")[0] == -signal.SIGKILL
    assert cj.load(state).steps == 1
    status, _, errors = processes.run(folder, line, STOP="SIGINT 3")
    assert (status, cj.load(state).steps) == (130, 3)
    assert "resumes from state.cjx" in errors
    assert not (folder / "resumed.cjx").exists()

    assert processes.run(folder, line)[0] == 0
    resumed, plain = (jax.tree.leaves(cj.load(folder / x)) for x in ("resumed.cjx", "plain.cjx"))
    assert all(map(np.array_equal, resumed, plain))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--devices many", "neither a number of devices nor 'all'"),
        ("--processes 2", "go together"),
        ("--coordinator nowhere --processes 2 --process-id 0", "is not an address"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 2", "from 0 to 1, not 2"),
        ("--coordinator 127.0.0.1:1 --processes 2 --process-id 0 --devices 2", "leave --devices"),
        ("--checkpoint m.cjx", "would be overwritten"),
    ],
)
def test_bad_flags_end_with_one_line(command, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    status, _, errors = command(*f"{FIT} --out m.cjx {flags}".split())
    assert (status, errors.count("\n")) == (1, 1)
    assert message in errors
