"""The manual quotes the table of figures, and the benchmarks keep that table."""

import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))

import common
import run
import table


def row(benchmark, figure, value):
    return {"benchmark": benchmark, "figure": figure, "value": value}


@pytest.mark.parametrize("page", table.PAGES, ids=lambda page: page.name)
def test_a_page_quotes_the_table_as_it_is(page):
    text = page.read_text()
    assert table.quoted(text, table.read()) == text
    assert len(table.QUOTE.findall(text)) == text.count("<!--")


def test_each_benchmark_has_rows_and_each_quote_its_row():
    rows, pages = table.read(), "".join(page.read_text() for page in table.PAGES)
    assert {x["benchmark"] for x in rows} == set(run.benchmarks())
    assert {x["name"] for x in table.QUOTE.finditer(pages)} <= set(table.values(rows))


def test_a_page_needs_each_benchmark_and_all_run_in_three_hours():
    rows, pages = table.read(), "".join(page.read_text() for page in table.PAGES)
    quotes = {x["name"] for x in table.QUOTE.finditer(pages)}
    needed = {x["benchmark"] for x in rows if quotes & table.values([x]).keys()}
    assert set(run.benchmarks()) - needed == {"accelerator.table"}  # It is for users to run.
    minutes = [float(x["value"]) for x in rows if x["figure"].endswith("minutes to run")]
    assert len(minutes) == len(run.benchmarks())
    assert sum(minutes) < 180


def test_each_row_has_a_name_of_its_own():
    rows = table.read()
    assert len({(x["benchmark"].partition(".")[0], x["figure"]) for x in rows}) == len(rows)


def test_a_quoted_number_keeps_its_form():
    rows = [row("cars.parts", "found", "0.9876"), row("cars.speed", "ms", "1149.6")]
    page = "Of 200, 50.0%<!--cars: found--> or 0.50<!--cars: found-->, in 12<!--cars: ms--> ms"
    now = "Of 200, 98.8%<!--cars: found--> or 0.99<!--cars: found-->, in 1,150<!--cars: ms--> ms"
    assert table.quoted(page, rows) == table.quoted(now, rows) == now


def test_a_run_replaces_its_own_rows_and_no_others(tmp_path):
    path = tmp_path / "figures.csv"
    path.write_text("benchmark,figure,value\na.x,old,1\nb.y,kept,2\n")
    table.update([row("a.x", "new, with a comma", "3")], path)
    assert table.read(path) == [row("a.x", "new, with a comma", "3"), row("b.y", "kept", "2")]


def test_the_standard_error_of_a_share_is_the_binomial_one(monkeypatch):
    monkeypatch.setattr(common, "ROWS", [])
    common.report("share", np.arange(400) < 80)
    common.report("count", 3)
    share, count = common.ROWS
    assert (share["value"], share["samples"]) == ("0.2", "400")
    assert float(share["standard error"]) == pytest.approx(np.sqrt(0.2 * 0.8 / 400), rel=0.15)
    assert (count["value"], count["standard error"]) == ("3", "")
