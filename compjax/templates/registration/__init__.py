"""Registration: poses past the grid, and fields that bend a template."""
