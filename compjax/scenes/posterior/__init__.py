"""The log-posterior of a scene: the scores of its trees, and the rule for their overlap."""
