"""Parsing pictures with a grammar."""
