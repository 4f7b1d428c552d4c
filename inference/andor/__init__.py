"""Learning the parts of AND-OR graphs."""
