"""The three kinds of counterfactual behind one call."""

import torch

from lightning_ncf.config.queries import Method, SolverSettings
from lightning_ncf.counterfactuals.backtracking import backtrack
from lightning_ncf.counterfactuals.natural import choose_solver, intervene, natural
from lightning_ncf.counterfactuals.query import Query, Solution


def solve(query: Query, method: Method, settings: SolverSettings) -> Solution:
    with torch.no_grad(), torch.autocast(query.device.type, enabled=False):
        if method == "do":
            return intervene(query)
        if method == "backtracking":
            return backtrack(query, settings)
        return natural(query, choose_solver(settings))
