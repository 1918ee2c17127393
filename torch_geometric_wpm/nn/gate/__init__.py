"""The gates for graphs and for nodes, and the modules that choose the weights of the factors."""
