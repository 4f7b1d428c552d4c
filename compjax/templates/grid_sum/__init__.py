"""The sum over a grid: every pose and place is scored, and counts by its probability."""
