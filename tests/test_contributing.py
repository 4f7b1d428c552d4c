"""The contributor's page adds a model to a copy of the source, and every command then finds it."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from release import shown

import compjax as cj

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "contributing.md"


def copy_with_the_pages_code(folder):
    """Add each block to the file that its first line names. Returns the files that were not new."""
    shutil.copytree(ROOT / "compjax", folder / "compjax")  # It follows the links to the other two.
    (folder / "models").symlink_to(folder / "compjax" / "models")
    shutil.copytree(ROOT / "tests", folder / "tests", ignore=shutil.ignore_patterns("fixtures"))
    shutil.copy(ROOT / "pyproject.toml", folder)
    edited = []
    for code in shown.blocks(PAGE, "py"):
        path = folder / (name := re.match(r"# (\S+)", code)[1])
        edited += [name] * path.exists()
        path.parent.mkdir(exist_ok=True)
        with path.open("a") as file:
            file.write(code)
    return edited


def test_a_new_model_is_one_folder_its_export_and_its_tests(tmp_path):
    assert copy_with_the_pages_code(tmp_path) == ["models/__init__.py"]
    digits, labels = cj.datasets.digits()
    zeros, others = digits[labels == 0], digits[labels != 0]
    for name, images in {
        "zeros": zeros[:40],
        "test/usual": zeros[40:60],
        "test/odd": others[:20],
    }.items():
        (tmp_path / name).mkdir(parents=True)
        for index, image in enumerate(images):
            Image.fromarray(np.uint8(255 * image)).save(tmp_path / name / f"{index}.png")

    def run(line):
        words, environment = [sys.executable, "-m", *line.split()], os.environ | {"PYTHONPATH": ""}
        done = subprocess.run(words, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{line}\n{done.stdout}\n{done.stderr}"
        return done.stdout

    trained, described, judged = map(run, shown.blocks(PAGE, "console")[0].splitlines())
    assert trained == f"zeros.cjx: {described}"
    assert described.startswith("Novelty(")
    assert int(re.match(r"(\d+)% of 40 images", judged)[1]) >= 80
    for name in ("zeros.png", "zeros.mistakes.png"):
        assert cj.io.read_image(tmp_path / name).std() > 0.05
    assert "5 passed" in run("pytest tests/models/test_contract.py -k novelty")
