"""Valleys between separate peaks: a quantile there is ordinary, yet no row ever lies in one."""

import numpy as np
from torch import Tensor

from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.variables import Range

# A gap is this many times sparser than its flanks, and at least this many deviations wide.
_SPARSENESS, _LEAST_WIDTH = 25, 0.25


def find_gaps(conditional: Ordered, latent: Tensor) -> tuple[Range, ...]:
    """The stretches of the residual that the rows' ordered latents leave empty."""
    variable, residual = conditional.variable, conditional.residual(latent)
    stretches = _empty_stretches(np.sort(residual.cpu().numpy()))
    if not variable.has_cells:
        return stretches
    if conditional.loc.dim():
        # A child's value stands for a different stretch in each row, unless its cells are fine.
        is_fine = not variable.censored and variable.std > 20
        return stretches if is_fine else ()
    # End each gap at the values that the rows around it have, so that these stay natural.
    ends = conditional.loc + conditional.scale * residual.new_tensor(stretches).reshape(-1, 2)
    ends = conditional.residual(variable.snap(conditional.warp.inverse(ends)))
    return tuple((low + 1e-9, high - 1e-9) for low, high in ends.tolist() if high - low > 2e-9)


def _empty_stretches(ordered: np.ndarray) -> tuple[Range, ...]:
    flank = max(10, len(ordered) // 50)
    # A few strays in a valley must not hide it.
    step = 1 + len(ordered) // 2000
    starts = np.arange(flank, len(ordered) - flank - step)
    low, high = ordered[starts], ordered[starts + step]
    flanks = np.maximum(low - ordered[starts - flank], ordered[starts + step + flank] - high)
    is_sparse = (high - low) / step > _SPARSENESS * flanks / flank
    empty = is_sparse & (high - low > _LEAST_WIDTH * ordered.std())
    gaps: list[Range] = []
    for start, end in zip(low[empty].tolist(), high[empty].tolist(), strict=True):
        if gaps and start <= gaps[-1][1]:
            start = gaps.pop()[0]
        gaps.append((start, end))
    return tuple(gaps)
