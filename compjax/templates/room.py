"""The name under which `inference/grammars/growing.py` imports `check_alignable`."""

from compjax.templates.image_sizes import check_alignable

check_room = check_alignable
