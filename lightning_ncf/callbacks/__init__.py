"""Callbacks that evaluate counterfactuals in any Lightning Trainer."""

from lightning_ncf.callbacks.evaluation import (
    Composition,
    Effectiveness,
    Evaluation,
    Realism,
    Reversibility,
)

__all__ = ["Composition", "Effectiveness", "Evaluation", "Realism", "Reversibility"]
