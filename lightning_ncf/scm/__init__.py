"""The structural causal model: a graph, typed variables and one mechanism per node."""
