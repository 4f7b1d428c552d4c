"""Shared parts that vote: the one learner of boxes, classes and outlines."""
