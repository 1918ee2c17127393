"""Prints SageMath's δ of the largest component, and the elapsed time, for a JSON list of edges
on stdin. graph_geometry.py runs this with a Python that has `passagemath-graphs`."""

import importlib
import json
import sys
import time

importlib.import_module('sage.all__sagemath_graphs')  # Must precede the submodule imports.
Graph = importlib.import_module('sage.graphs.graph').Graph
hyperbolicity = importlib.import_module('sage.graphs.hyperbolicity').hyperbolicity

graph = Graph([(u, v) for u, v in json.load(sys.stdin) if u < v])
graph = graph.subgraph(max(graph.connected_components(sort=False), key=len))
start = time.perf_counter()
delta = hyperbolicity(graph, algorithm='BCCM')[0]
print(json.dumps([float(delta), time.perf_counter() - start]))
