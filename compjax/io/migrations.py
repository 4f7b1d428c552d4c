"""All that older files need. Each is brought to the newest format before any type is built.

A field that a file lacks takes its type's default, which is the value that its release worked by.
To change such a default, first give the old value here.
"""

from typing import Any

Fields = dict[str, Any]

UNRECORDED = "unrecorded"  # In place of a checksum that a file's release did not keep.


def migrated(type_name: str, fields: Fields, version: int) -> Fields:
    """The encoded fields of one value in a file of `version`, as the newest format has them."""
    for since, name, migrate in _MIGRATIONS:
        if version < since and name == type_name:
            fields = migrate(fields)
    return fields


def _without_front_end_checksum(fields: Fields) -> Fields:
    """The front end is compared whole, since a checksum allows no rounding."""
    return fields | {"fingerprints": [x for x in fields["fingerprints"] if x[0] != "front_end"]}


def _with_unknown_constraints(fields: Fields) -> Fields:
    return fields | {"fingerprints": [*fields["fingerprints"], ["constraints", UNRECORDED]]}


def _with_states(fields: Fields) -> Fields:
    return {"states" if name == "climbs" else name: value for name, value in fields.items()}


def _with_conventions(fields: Fields) -> Fields:
    return {"conventions": {"type": "conventions", "fields": {"weights_by_object": False}}} | fields


def _with_log_layouts(fields: Fields) -> Fields:
    """What was taken off the threshold is added to the score."""
    return {"log_layouts" if name == "leeway" else name: value for name, value in fields.items()}


# The first version that needs no such step, the type that it applies to, and the step.
_MIGRATIONS = (
    (2, "template_checkpoint", _without_front_end_checksum),
    (3, "template_checkpoint", _with_states),
    (3, "grammar", _with_conventions),
    (3, "scene_model", _with_log_layouts),
    (3, "grammar_checkpoint", _with_unknown_constraints),
)
