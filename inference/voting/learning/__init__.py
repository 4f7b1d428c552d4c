"""Learning a voter. Each step judges a mark only by what was learned without it."""
