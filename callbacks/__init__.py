"""The package's callbacks, for scripts in this checkout."""

from lightning_ncf.callbacks import Composition, Effectiveness, Evaluation, Realism, Reversibility

__all__ = ["Composition", "Effectiveness", "Evaluation", "Realism", "Reversibility"]
