"""Did an image take its change? The judge says, within its own error on real images."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.images.parents import gap
from lightning_ncf.scm.variables import Values, Variable

# From best to worst. A row gets the worst grade among the parents that could be told.
GRADES = ("unclear", "yes", "partly", "no")
_UNCLEAR, _YES, _PARTLY, _NO = range(len(GRADES))

_TOLERATED_SHARE = 0.99
_CLOSE_ENOUGH = 0.1
_WORST_CLASS_ERROR = 0.2
# In standard deviations. On clean images a judge sees moves far too small to matter.
_LEAST_DRIFT = 0.1


class Reading(NamedTuple):
    """What the judge makes of one parent, per row."""

    value: Tensor
    grade: Tensor
    # It was to stay, but reads differently than in the factual image.
    drifted: Tensor


@torch.no_grad()
def judge_errors(node: ImageNode, readings: Values, truth: Values) -> dict[str, list[float]]:
    """For each parent, the mean error of readings of real images, and what 99% stay under."""
    errors = {p.name: gap(p, readings[p.name], truth[p.name]) for p in node.parents}
    return {
        name: [float(error.mean()), float(error.quantile(_TOLERATED_SHARE))]
        for name, error in errors.items()
    }


def assess(
    parent: Variable, errors: list[float], asked: tuple[Tensor, Tensor], read: tuple[Tensor, Tensor]
) -> Reading:
    """`asked` and `read` each hold the parent's values before and after the change."""
    mean_error, tolerance = errors
    change, miss = gap(parent, *asked), gap(parent, asked[1], read[1])
    if parent.is_nominal:
        # A judge that often mistakes the class can tell nothing.
        tolerance = float(mean_error > _WORST_CLASS_ERROR)
    grade = torch.full_like(miss, _NO, dtype=torch.long)
    grade[miss <= change / 2] = _PARTLY
    grade[miss <= (_CLOSE_ENOUGH * change).clamp(min=tolerance)] = _YES
    # An unchanged image could pass such a small change, so it earns no yes.
    is_slight = (change <= 2 * tolerance) & (miss <= change + tolerance)
    grade[is_slight | (change == 0)] = _UNCLEAR
    if not parent.levels:
        tolerance = max(tolerance, _LEAST_DRIFT * parent.std)
    drifted = (change == 0) & (gap(parent, *read) > tolerance) & (miss > tolerance)
    return Reading(read[1], grade, drifted)
