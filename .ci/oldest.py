"""Prints each dependency at the least version that pyproject.toml allows, as pip constraints."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in [*project["dependencies"], *(x for extra in extras.values() for x in extra)]:
    if ">=" in requirement:
        print(requirement.replace(">=", "=="))
