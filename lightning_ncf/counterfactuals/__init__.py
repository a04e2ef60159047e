"""Naturalness, distances, and the solvers that answer a counterfactual query."""
