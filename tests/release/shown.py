"""The code that pages and notebooks show, today and in the newest release."""

import json
import re

from release.record import FIXTURES

# A file for each page and notebook of the release, with its code alone in fenced blocks.
FOLDER = FIXTURES / "release_c345498" / "code"


def released(pattern="*"):
    return sorted(FOLDER.glob(f"{pattern}.txt"))


def fenced(path):
    """The language and the code of each block of a page, or of each cell of a notebook."""
    text = path.read_text()
    if path.suffix != ".ipynb":
        return re.findall(r"^```(python|py|sh|console)\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    cells = [x for x in json.loads(text)["cells"] if x["cell_type"] == "code"]
    return [("python", "".join(x["source"]).rstrip() + "\n") for x in cells]


def blocks(path, *languages):
    return [code for language, code in fenced(path) if language in languages]


def to_run(today, released, code_of):
    """Those of today that have code, and the released ones whose code none of them begins with."""
    current = [code_of(path) for path in today]

    def is_kept(code):
        return any(other[: len(code)] == code for other in current)

    return [
        *filter(code_of, today),
        *(x for x in released if code_of(x) and not is_kept(code_of(x))),
    ]
