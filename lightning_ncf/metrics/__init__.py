"""Pure functions of tensors and tables that judge counterfactuals and models."""
