"""Real processes of the command line, which a test can stop at a moment of its choice."""

import os
import subprocess
import sys
from contextlib import contextmanager

LAUNCHER = """
import functools, itertools, os, signal
import jax
import jaxlib._jax as jaxlib
from compjax.cli import main

# Left alone, the collectives would listen on the address of the machine's name.
gloo = jaxlib.make_gloo_tcp_collectives
jaxlib.make_gloo_tcp_collectives = functools.partial(gloo, hostname="127.0.0.1")

if "SHUTDOWN_SECONDS" in os.environ:  # How long a process that leaves waits for the rest.
    patience = {"shutdown_timeout_seconds": int(os.environ["SHUTDOWN_SECONDS"])}
    jax.distributed.initialize = functools.partial(jax.distributed.initialize, **patience)

if "STOP" in os.environ:
    name, when = os.environ["STOP"].split()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    writes, fsync = itertools.count(1), os.fsync

    def stop_in_the_middle_of_a_write(file):
        if next(writes) == int(when):
            os.kill(os.getpid(), signal.Signals[name])
        fsync(file)

    os.fsync = stop_in_the_middle_of_a_write
main()
"""


@contextmanager
def started(folder, line, **variables):
    """A running command that works in `folder`, keeps its cache there, and outlives no test."""
    unwanted = ("JAX_", "HTTP_PROXY", "HTTPS_PROXY")
    environment = {k: v for k, v in os.environ.items() if not k.upper().startswith(unwanted)}
    environment |= {
        "JAX_PLATFORMS": "cpu",
        "XDG_CACHE_HOME": str(folder / "cache"),
        **variables,
    }
    with subprocess.Popen(
        [sys.executable, "-c", LAUNCHER, *line.split()],
        cwd=folder,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def ending(process):
    """The exit status, the output and the errors of a process, once it has ended."""
    output, errors = process.communicate(timeout=300)
    return process.returncode, output, errors


def run(folder, line, **variables):
    with started(folder, line, **variables) as process:
        return ending(process)
