"""What follows from an action in a fitted SCM, and whether it is natural."""

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.encoding import encode_column
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values


class Consequences:
    """An action shifts a number from where its causes leave it, or sets a level.

    Every other variable keeps its noise and follows the graph, except that fixed ones are held.
    """

    def __init__(self, scm: AttributeSCM, space: FeatureSpace, fixed: Tensor, eps: float) -> None:
        self._scm, self._space, self._fixed = scm, space, fixed
        self._naturalness = Naturalness(eps)
        self._device = scm.device
        nodes = scm.graph.nodes
        self._columns = dict(zip(nodes, space.positions(nodes, "the SCM"), strict=True))
        # For each level of a feature, the SCM's own value.
        self._codes: Values = {}
        for name, j in self._columns.items():
            levels = pd.Series(space.features[j].levels, name=name)
            if len(levels):
                self._codes[name] = encode_column(scm.variables[name], levels).to(self._device)
            elif scm.variables[name].levels:
                raise InputError(f"{name!r} has levels in the SCM. Declare so in `variables`.")

    def refuse_gaps(self, factual: Tensor, index: pd.Index) -> None:
        gaps = self._space.is_missing(factual)[:, list(self._columns.values())].nonzero()
        for row, column in gaps[:1].tolist():
            raise InputError(
                f"Row {index.tolist()[row]!r}, column {list(self._columns)[column]!r}: recourse "
                "through an SCM needs a value here. Fill the cell, or leave the row out."
            )

    def abduct(self, factual: Tensor, random: RowRandom) -> Values:
        return self._scm.abduct(self._in_scm(factual), random)

    def _in_scm(self, values: Tensor) -> Values:
        columns = {name: values[:, j].to(self._device) for name, j in self._columns.items()}
        return columns | {name: codes[columns[name].long()] for name, codes in self._codes.items()}

    @torch.no_grad()
    def follow(self, actions: Tensor, factual: Tensor, noise: Values) -> tuple[Tensor, Tensor]:
        """The rows that result, and how many of their variables are unnatural.

        Judged are the variables acted on with their ancestors, and all whose causes moved.
        """
        outcome, graph = actions.clone(), self._scm.graph
        before, wanted = self._in_scm(factual), self._in_scm(actions)
        values, judged, natural = dict(before), {}, {}
        acted = {name: wanted[name] != before[name] for name in before}
        for name, j in self._columns.items():
            conditional = self._scm[name](values)
            judged[name], follows = torch.zeros_like(acted[name]), before[name]
            for parent in graph.parents(name):
                judged[name] |= values[parent] != before[parent]
            if judged[name].any() and not self._fixed[j]:
                follows = conditional.value(noise[name]).where(judged[name], follows)
            if name in self._codes:
                gaps = wanted[name].where(acted[name], follows)[:, None] - self._codes[name]
                position = gaps.abs().argmin(dim=-1)
                values[name], outcome[:, j] = self._codes[name][position], position.cpu()
            else:
                ticks = float(self._space.ticks[j])
                shift = follows - before[name]
                moved = ((wanted[name] + shift) * ticks).round() / ticks + 0.0
                values[name] = wanted[name].where(shift.abs() * ticks < 0.5, moved)
                outcome[:, j] = values[name].cpu()
            natural[name] = self._naturalness.holds(conditional, values[name])
        for name in graph.nodes:
            for node in graph.with_ancestors([name]):
                judged[node] |= acted[name]
        unnatural = torch.stack([judged[name] & ~natural[name] for name in natural]).sum(dim=0)
        return outcome, unnatural.cpu()
