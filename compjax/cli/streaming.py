"""The name by which `searching.py` imports the stream."""

from compjax.commands.streaming import ImageStream as ImageStream
