"""Traces a formula to a graph of scalar operations, and differentiates that graph."""
