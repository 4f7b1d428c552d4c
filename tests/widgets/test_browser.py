"""The finder in a real JupyterLab, in a headless Chromium. Screenshots go to out/browser."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
import tifffile
from shapes import plates_of_cells

import compjax as cj

pytestmark = pytest.mark.browser

SHOTS = Path(__file__).parents[2] / "out" / "browser"
FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
LABEL = "=<img src=x onerror=alert(1)>"
CELLS = [
    'import compjax as cj\nfinder = cj.widgets.Finder("plates", front_end="gradients")\nfinder',
    "print([len(x.objects) for x in finder.parses], finder)",
    'cj.widgets.Finder.load("marks.csv", front_end="gradients")',
]
(PICTURE, BOXES, IS_RING), (OTHER, _, OTHER_IS_RING) = plates_of_cells(0), plates_of_cells(1)
DISCS, RINGS = BOXES[~IS_RING], BOXES[IS_RING]
LONG = 180_000  # Milliseconds, for a kernel that must compile.


@pytest.fixture
def lab(tmp_path):
    """The address of a JupyterLab on this machine, which has a notebook and its pictures."""
    (tmp_path / "plates").mkdir()
    for name, picture in (("a", PICTURE), ("b", OTHER)):
        counts = np.uint16(400 + 900 * picture)  # Nearly black, as a 16-bit camera gives it.
        counts[3, 5] = 65535
        tifffile.imwrite(tmp_path / "plates" / f"{name}.tif", counts)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3"}
    nbformat.write(notebook, tmp_path / "count.ipynb")

    folders = "JUPYTER_CONFIG_DIR JUPYTER_DATA_DIR JUPYTER_RUNTIME_DIR IPYTHONDIR"
    env = os.environ | {name: str(tmp_path / ".jupyter") for name in folders.split()}
    command = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root"]
    command += ["--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.news_url=None"]
    command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    command += ["--LabApp.extension_manager=readonly"]
    env["JUPYTER_TOKEN"] = secrets.token_hex()
    with subprocess.Popen(command, cwd=tmp_path, env=env) as server:
        try:
            for _ in range(600):
                found = "".join(x.read_text() for x in tmp_path.glob(".jupyter/jpserver-*.json"))
                if found.endswith("}"):
                    break
                time.sleep(0.1)
            yield json.loads(found)["url"], env["JUPYTER_TOKEN"]
        finally:
            server.terminate()


@pytest.fixture
def page():
    from playwright.sync_api import expect, sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, names)), None)
    assert program, "install Chromium, or name it in the environment variable CHROMIUM"
    expect.set_options(timeout=LONG)
    with sync_playwright() as playwright:
        flags = [f"--{x}" for x in (*FLAGS.split(), "disable-component-update")]
        browser = playwright.chromium.launch(executable_path=program, args=flags)
        yield browser.new_page(viewport={"width": 1100, "height": 1100})
        browser.close()


class Hand:
    """A user at one finder."""

    def __init__(self, page, root):
        self.page, self.root, self.svg = page, root, root.locator("svg")

    def on_screen(self, row, column):
        script = "(svg, [y, x]) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM()).toJSON()"
        point = self.svg.evaluate(script, [float(row), float(column)])
        return point["x"], point["y"]

    def drag(self, box):
        self.page.mouse.move(*self.on_screen(*box[:2]))
        self.page.mouse.down()
        self.page.mouse.move(*self.on_screen(*box[:2] + box[2:]), steps=3)
        self.page.mouse.up()

    def click(self, box):
        self.page.mouse.click(*self.on_screen(*box[:2] + box[2:] * (0.5, 0.15)))

    def settled(self, n_marks):
        from playwright.sync_api import expect

        expect(self.root.locator(".marks rect title")).to_have_count(n_marks)
        expect(self.root.locator(".working")).to_be_hidden()
        return self.root.locator(".objects path").count()

    def view(self):
        return np.array(self.svg.get_attribute("viewBox").split(), float)


def test_mark_reject_undo_turn_save_and_reopen(lab, page, tmp_path):
    from playwright.sync_api import expect

    def run(cell):
        page.evaluate(f"jupyterapp.shell.currentWidget.content.activeCellIndex = {cell}")
        page.evaluate("jupyterapp.commands.execute('notebook:run-cell')")

    def shot(name):
        page.screenshot(path=SHOTS / f"{name}.png")

    (address, token), requests, errors = lab, [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.goto(f"{address}lab/tree/count.ipynb?token={token}", timeout=LONG)
    expect(page.locator("#jp-main-statusbar")).to_contain_text("Idle")
    page.evaluate("jupyterapp.commands.execute('application:toggle-left-area')")
    run(0)
    root = page.locator(".compjax-finder").first
    hand, notice = Hand(page, root), root.locator(".notice")
    expect(root.locator(".name")).to_have_text("1 of 2: a.tif")

    # The second and the third box arrive during the first one's fit.
    root.locator("[name=label]").fill(LABEL)
    hand.drag(DISCS[0])
    expect(root.locator(".working")).to_have_text("Learning")
    shot("working")
    hand.drag(DISCS[5])
    hand.drag(DISCS[9])
    assert hand.settled(3) == len(BOXES)
    expect(root.locator(".count")).to_contain_text(f"{len(BOXES)} objects")
    expect(root.locator(".classes button")).to_have_text(f"{LABEL}: {len(BOXES)}")

    hand.click(RINGS[0])
    fewer = hand.settled(4)
    assert len(DISCS) <= fewer < len(BOXES) - 1
    page.keyboard.press("z")
    assert hand.settled(3) == len(BOXES)
    hand.click(RINGS[0])
    assert hand.settled(4) == fewer
    shot("light")

    hand.drag(np.array([2.0, 2.0, 3.0, 3.0]))
    expect(notice).to_have_text("a.tif: a box under 4 pixels a side shows too little")
    expect(root.locator(".marks rect")).to_have_count(4)

    # In the notebook, D twice would delete the cell.
    whole = hand.view()
    page.keyboard.type("dd")
    expect(root.locator(".question")).to_contain_text(f"{LABEL}? Probability")
    assert hand.view()[2] < whole[2]
    page.evaluate(
        "jupyterapp.commands.execute('apputils:change-theme', {theme: 'JupyterLab Dark'})"
    )
    expect(page.locator("body")).to_have_attribute("data-jp-theme-light", "false")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    shot("dark")
    root.locator("[name=no]").click()
    hand.settled(5)
    root.locator("[name=undo]").click()
    assert hand.settled(4) == fewer

    page.keyboard.press("0")
    page.mouse.move(*hand.on_screen(*np.divide(PICTURE.shape, 2)))
    page.mouse.wheel(0, -100)
    expect(hand.svg).not_to_have_attribute("viewBox", re.compile("^0 0"))
    before = hand.view()
    page.keyboard.down("Shift")
    hand.drag(np.array([60.0, 60, 10, 15]))
    page.keyboard.up("Shift")
    np.testing.assert_allclose(hand.view() - before, [-15, -10, 0, 0], atol=1)

    root.locator("[name=next]").click()
    expect(root.locator(".name")).to_have_text("2 of 2: b.tif")
    in_other = hand.settled(0)
    assert np.sum(~OTHER_IS_RING) <= in_other < len(OTHER_IS_RING)

    (tmp_path / "marks.csv").write_text("someone else's")
    root.locator("[name=save]").click()
    expect(notice).to_have_text("marks.csv holds other work")
    root.locator("[name=replace]").click()
    expect(notice).to_have_text("Saved in marks.csv")
    saved = cj.io.read_annotations(tmp_path / "marks.csv").by_picture()
    np.testing.assert_allclose(saved.boxes[0], DISCS[[0, 5, 9]], atol=0.6)
    assert (saved.labels, list(map(len, saved.unlike))) == ([[LABEL] * 3, []], [1, 0])
    run(1)
    said = f"[{fewer}, {in_other}] Finder(pictures: 2, boxes: 3, unlike: 1)"
    expect(page.locator(".jp-Cell").nth(1)).to_contain_text(said)

    run(2)
    again = Hand(page, page.locator(".jp-Cell").nth(2).locator(".compjax-finder"))
    expect(again.root.locator(".count")).to_contain_text("objects")
    assert len(DISCS) <= again.settled(4) < len(BOXES) - 1
    expect(again.root.locator("[name=label]")).to_have_value(LABEL)
    assert page.locator(".jp-Cell").count() == len(CELLS)
    assert [x for x in requests if not x.removeprefix("blob:").startswith((address, "data:"))] == []
    assert errors == []
