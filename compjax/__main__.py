"""`python -m compjax`."""

from compjax.cli import main

main()
