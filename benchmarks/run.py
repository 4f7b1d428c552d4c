"""Run the benchmarks, write their figures to docs/figures.csv, and quote those in the manual.

A benchmark is a function `bench_NAME(data, out)` in a file of this folder, and is called FILE.NAME.
"""

import argparse
import ast
import os
import platform
import re
import subprocess
import sys
import time
import traceback
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import common
import jax
import table


def benchmarks() -> list[str]:
    """Their names, found without importing any peer."""
    return [
        f"{path.stem}.{node.name.removeprefix('bench_')}"
        for path in sorted(Path(__file__).parent.glob("*.py"))
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("bench_")
    ]


def commit() -> str:
    """Marked with a plus if the code that is measured, or that measures, is not yet committed."""

    def git(*words: str) -> str:
        return subprocess.check_output(["git", *words], cwd=table.ROOT, text=True).strip()

    changed = git("status", "--porcelain", "compjax", "inference", "models", "benchmarks")
    return git("rev-parse", "--short", "HEAD") + "+" * bool(changed)


def machine() -> str:
    cpus = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", cpus.read_text()) if cpus.exists() else []
    processor = names[0] if names else platform.processor()
    versions = f"Python {platform.python_version()}, JAX {jax.__version__}"
    return f"{processor}, {os.cpu_count()} cores, {versions} on {jax.devices()[0].device_kind}"


def measure(name: str, data: Path, out: Path) -> list[table.Row]:
    """Run one benchmark in this process."""
    file, _, function = name.partition(".")
    measured, start = commit(), time.perf_counter()
    getattr(import_module(file), f"bench_{function}")(data, out)
    common.report(f"{function}: minutes to run", (time.perf_counter() - start) / 60)
    return [{"benchmark": name, **x, "commit": measured, "machine": machine()} for x in common.ROWS]


def main() -> None:
    known = benchmarks()
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"Names: {', '.join(known)}")
    parser.add_argument("data", type=Path, help="the folder that docs/benchmarks.md describes")
    parser.add_argument("names", nargs="*", help="FILE, FILE.NAME or a pattern; by default, all")
    parser.add_argument(
        "--skip", default="", metavar="PATTERN", help="leave out such as '*.peers*'"
    )
    parser.add_argument("--out", type=Path, default=Path("out/benchmarks"), help="for pictures")
    options = parser.parse_args()
    chosen = []
    for name in options.names or known:
        matching = [x for x in known if fnmatchcase(x, name) or x.partition(".")[0] == name]
        chosen += matching or parser.error(f"no benchmark is called {name}; --help lists them")
    options.out.mkdir(parents=True, exist_ok=True)

    os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)  # Times include compilation.
    failed = []
    for name in dict.fromkeys(x for x in chosen if not fnmatchcase(x, options.skip)):
        print(f"\n{name}", flush=True)
        try:
            rows = common.in_new_process(measure, name, options.data, options.out)
            table.update(rows, known=benchmarks())
        except Exception:  # Hours of other benchmarks should not be lost to one missing peer.
            traceback.print_exc()
            failed.append(name)
    for page in table.PAGES:
        page.write_text(table.quoted(page.read_text(), table.read()))
    if failed:
        sys.exit(f"These failed, and their rows are as they were: {', '.join(failed)}")


if __name__ == "__main__":
    main()
