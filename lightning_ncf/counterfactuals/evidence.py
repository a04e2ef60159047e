"""Partial evidence: draw a row's empty cells from their posterior, given its other cells."""

import torch
from torch import Tensor

from lightning_ncf.scm.attributes import AttributeSCM, take
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values

_PARTICLES = 64
_STEPS = 120
_ROWS_AT_ONCE = 4096


def complete(scm: AttributeSCM, values: Values, random: RowRandom) -> Values:
    """One posterior draw per row. Rows are grouped by which of their cells are empty."""
    names = scm.graph.nodes
    empty = torch.stack([values[name].isnan() for name in names], dim=1)
    incomplete = empty.any(dim=1).nonzero()[:, 0]
    if not len(incomplete):
        return values
    filled = {name: column.clone() for name, column in values.items()}
    patterns, group = empty[incomplete].unique(dim=0, return_inverse=True)
    for number, pattern in enumerate(patterns.tolist()):
        missing = [name for name, is_empty in zip(names, pattern, strict=True) if is_empty]
        for rows in incomplete[group == number].split(_ROWS_AT_ONCE):
            for name, draw in _draw(scm, take(values, rows), missing, random[rows]).items():
                filled[name][rows] = draw
    return filled


def _draw(scm: AttributeSCM, seen: Values, missing: list[str], random: RowRandom) -> Values:
    """Importance resampling picks a mode; Crank–Nicolson steps on the noise then mix within it."""
    device = seen[missing[0]].device
    witnesses = [
        name
        for name in scm.graph.nodes
        if name not in missing and set(scm.graph.parents(name)).intersection(missing)
    ]

    def normal(stream: str, *shape: int) -> Tensor:
        return random.normal(stream, len(missing), *shape).movedim(0, -1).to(device)

    def uniform(stream: str, *shape: int) -> Tensor:
        return random.uniform(stream, *shape).movedim(0, -1).to(device)

    def realise(noise: Tensor) -> Values:
        values = dict(seen)
        for name, own in zip(missing, noise, strict=True):
            values[name] = scm[name](values).quantile(own)
        return values

    def likelihood(noise: Tensor) -> Tensor:
        values = realise(noise)
        return torch.stack([scm[name].log_prob(values) for name in witnesses]).sum(dim=0)

    noise = normal("prior")
    if witnesses:
        particles = normal("particles", _PARTICLES)
        choice = (likelihood(particles) - (-uniform("choice", _PARTICLES).log()).log()).argmax(
            dim=0
        )
        noise = particles.take_along_dim(choice[None, None], dim=1)[:, 0]
        current = likelihood(noise)
        for step in range(_STEPS):
            # Sizes from 1 down to 1/500, since the evidence may be vague or very sharp.
            size = 500 ** -uniform(f"size {step}", len(missing)).square()
            size = size * (uniform(f"active {step}", len(missing)) < max(0.5, 2 / len(missing)))
            proposal = (1 - size.square()).sqrt() * noise + size * normal(f"step {step}")
            proposed = likelihood(proposal)
            accept = uniform(f"accept {step}").log() < proposed - current
            noise, current = proposal.where(accept, noise), proposed.where(accept, current)
    values = realise(noise)
    return {name: values[name] for name in missing}
