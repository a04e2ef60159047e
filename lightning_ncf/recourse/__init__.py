"""Bayesian hierarchical counterfactual explanations (Raman et al., 2023)."""
