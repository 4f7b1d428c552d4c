"""All that older files need. Each is brought to the newest format before any type is built."""

from typing import Any


def _stored(type_name: str, **fields: Any) -> dict[str, Any]:
    return {"type": type_name, "fields": fields}


_CONVENTIONS = _stored(
    "conventions", p_on=1e-6, overlap_allowance=2.0, area_exponent=2.0, least_scale_share=0.02
)

# For each type, the fields that older files lack, with the values that their release worked by.
# They are written out, and not taken from the types, so that a type's defaults are free to change.
_ADDED: dict[str, dict[str, Any]] = {
    "grammar": {"conventions": _CONVENTIONS},
    "reader": {
        "settings": _stored(
            "reader_settings",
            **{"p_plate": 1e-7, "p_partial": 1e-7, "p_stray": 1e-4, "p_edge": 3e-3},
            **{"step_reach": 0.4, "widest_gap": 2.8, "even_score": 2.0, "legend": 0.75},
            **{"least_first_score": -5.0, "least_refined_score": 10.0, "conventions": _CONVENTIONS},
        )
    },
}
# For each type, the old name and the new one of each field that was renamed.
_RENAMED: dict[str, dict[str, str]] = {}


def migrated(type_name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The encoded fields of one stored value, as the newest format has them."""
    renamed = _RENAMED.get(type_name, {})
    return _ADDED.get(type_name, {}) | {renamed.get(x, x): value for x, value in fields.items()}
