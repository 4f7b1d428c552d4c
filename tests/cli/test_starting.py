"""What the command line and `import compjax` do before any work: little, and a cache."""

import json
import os
import subprocess
import sys

import pytest

from compjax.commands.flags import FRONT_END_NAMES
from compjax.front_ends.registry import FRONT_ENDS
from compjax.io.segmentations import ENDINGS

SLOW_IMPORTS = """
import sys
from compjax.cli import main
try:
    main()
except SystemExit as end:
    print(end.code, sorted({"jax", "matplotlib", "numpy", "scipy"} & set(sys.modules)))
"""
CACHED = """
import json, sys, jax, compjax as cj
jax.numpy.ones(3) + 1  # A notebook may have compiled before.
before, events = dict(jax.config.values), []
cj.Grammar, cj.inference, cj.models
assert jax.config.values == before
cj.cache_compilations(max_megabytes=float(sys.argv[1]))
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
total = float(jax.jit(lambda x: 3 * x)(2.0))
print(json.dumps([total, sum(x.endswith("cache_hits") for x in events)]))
"""


def python(code, *arguments, **settings):
    inherited = {name: x for name, x in os.environ.items() if "CACHE" not in name}
    words = [sys.executable, "-c", code, *arguments]
    return subprocess.run(words, env=inherited | settings, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("line", "status", "text"),
    [
        ("--help", 0, "segment"),
        ("fit --help", 0, "--restarts"),
        ("train detector --help", 0, "--annotations"),
        ("segment --help", 0, ENDINGS[-1]),
        ("fit a.npy --out m.cjx --template 3", 2, "--templates"),
        ("fnid", 2, "fnid"),
    ],
)
def test_help_and_mistyped_flags_import_nothing_slow(line, status, text):
    done = python(SLOW_IMPORTS, *line.split())
    assert done.stdout.endswith(f"{status} []\n")
    assert text in done.stdout + done.stderr


def test_the_help_lists_what_the_library_has(command):
    assert FRONT_END_NAMES.split(", ") == list(FRONT_ENDS)
    assert ", ".join(ENDINGS) in " ".join(command("segment", "--help")[1].split())


@pytest.mark.slow
def test_the_cache_serves_the_next_process_survives_damage_and_keeps_to_its_limit(tmp_path):
    def run(megabytes=1):
        done = python(CACHED, str(megabytes), XDG_CACHE_HOME=str(tmp_path))
        assert done.stderr == ""
        return json.loads(done.stdout)

    assert [run(), run()] == [[6, 0], [6, 1]]
    (entry,) = (tmp_path / "compjax").iterdir()
    entry.write_bytes(entry.read_bytes()[:100])
    stale, foreign = entry.with_name(f"jit_old-{'0' * 64}-cache"), entry.with_name("my-cache")
    for path in (stale, foreign):
        path.write_bytes(bytes(2**20))
        os.utime(path, (0, 0))
    assert run() == [6, 0]
    assert set(entry.parent.iterdir()) == {entry, foreign}
    assert run(0) == [6, 0]
    assert list(entry.parent.iterdir()) == [foreign]
