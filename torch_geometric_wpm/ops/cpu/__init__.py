"""The CPU backend: vectorised LLVM IR, generated from a traced program."""
