"""Models that are built from the layers."""
