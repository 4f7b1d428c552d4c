"""Drawing pictures and films from a grammar."""
