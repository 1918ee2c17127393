"""Layers that transform each node alone."""
