"""Compiles a formula on the small matrices of one graph into a CPU kernel for a batch of graphs.

The gates need this, since an `Operator` has no matrix products. The element-wise operations, their
derivatives and their instructions are those of `ops.compiler` and `ops.cpu`.
"""
