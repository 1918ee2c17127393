"""The stages of `embed`. Each reads the `Problem` and a `State`; none imports another."""
