"""Parses and tracks as people read them, and the way there from the arrays of the engine."""
