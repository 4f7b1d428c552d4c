"""The table of figures, and the numbers in the manual that quote it.

A page quotes a row by a comment straight after the number, as in `93.1%<!--FILE: FIGURE-->`.
"""

import csv
import re
from collections.abc import Collection, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
TABLE = ROOT / "docs" / "figures.csv"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUOTE = re.compile(r"-?\d[\d,]*(?:\.(?P<decimals>\d+))?(?P<percent>%?)<!--(?P<name>.+?)-->")

Row = dict[str, str]


def read(path: Path = TABLE) -> list[Row]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def update(rows: Sequence[Row], path: Path = TABLE, known: Collection[str] | None = None) -> None:
    """Put some benchmarks' rows in place of their older ones; keep the rest that are `known`."""
    measured = {row["benchmark"] for row in rows}
    kept = [row for row in read(path) if row["benchmark"] not in measured]
    kept = [row for row in kept if known is None or row["benchmark"] in known]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(sorted([*kept, *rows], key=lambda row: row["benchmark"]))


def values(rows: Sequence[Row]) -> dict[str, float]:
    """By the names that quotes use."""
    return {f"{x['benchmark'].partition('.')[0]}: {x['figure']}": float(x["value"]) for x in rows}


def quoted(text: str, rows: Sequence[Row]) -> str:
    """The text with each number that has a row as the table has it, to its old decimals."""
    known = values(rows)

    def current(quote: re.Match) -> str:
        if quote["name"] not in known:
            return quote[0]
        value = known[quote["name"]] * (100 if quote["percent"] else 1)
        return f"{value:,.{len(quote['decimals'] or '')}f}{quote['percent']}<!--{quote['name']}-->"

    return QUOTE.sub(current, text)
