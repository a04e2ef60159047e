"""A query from end to end: validate, abduct, solve, and put the result in the user's terms."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.api.answer import Answer
from lightning_ncf.api.changes import target_values
from lightning_ncf.api.pictures import ImageQuery
from lightning_ncf.api.row_images import read_row_images
from lightning_ncf.config.queries import QuerySettings
from lightning_ncf.counterfactuals.distances import distance_named
from lightning_ncf.counterfactuals.evidence import complete
from lightning_ncf.counterfactuals.methods import solve
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.nearest import nearest_feasible
from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.errors import InputError
from lightning_ncf.scm.attributes import concatenate, take
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.encoding import decode, encode, in_place_of
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values, has_empty_cell

_DRAWS_WHEN_INCOMPLETE = 64
_MOST_DRAWS = 20_000_000
_ROWS_AT_ONCE = 32_768


def row_random(index: pd.Index, seed: int) -> RowRandom:
    """Draws follow a row's label, so they survive a change of batch or order."""
    if index.dtype.kind in "iu" and not index.hasnans:
        keys = index.to_numpy("int64")
    else:
        keys = pd.util.hash_array(np.array([str(label) for label in index], dtype=object))
    random = RowRandom.of(keys, seed)
    repeats = np.zeros(len(keys)) if index.is_unique else pd.Series(keys).groupby(keys).cumcount()
    return random.at(np.asarray(repeats))


@torch.no_grad()
def ask(
    model: DeepSCM, rows: pd.DataFrame, change: Mapping[str, Any], settings: QuerySettings
) -> Answer:
    scm = model.scm
    if not isinstance(change, Mapping) or not change:
        raise InputError("`change` must map at least one variable to its new value.")
    change = {str(name): wanted for name, wanted in change.items()}
    _check_names(model, change, settings)
    distance = distance_named(settings.distance)
    seen = {name: column.to(model.device) for name, column in encode(scm.variables, rows).items()}
    images = read_row_images(model, rows)

    origin, number = _draws(seen, settings.draws)
    random = row_random(rows.index, settings.seed)[origin].at(number)
    factual = complete(scm, take(seen, torch.from_numpy(origin)), random.fork("evidence"))
    held = {name: factual[name] for name in settings.fixed} | {
        name: target_values(scm.variables[name], wanted, rows, origin, factual[name])
        for name, wanted in change.items()
    }
    chunks = [slice(i, i + _ROWS_AT_ONCE) for i in range(0, max(1, len(origin)), _ROWS_AT_ONCE)]
    noise = concatenate([scm.abduct(take(factual, chunk), random[chunk]) for chunk in chunks])
    naturalness = Naturalness(settings.eps, settings.measure)
    query = Query(scm, factual, noise, held, random, naturalness, distance)
    solution = Solution.join([solve(query[c], settings.method, settings) for c in chunks])

    answered = (solution.status != Status.infeasible).cpu().numpy()
    share = np.bincount(origin, answered) / np.bincount(origin)
    samples = None
    if len(origin) > len(rows):
        samples = decode(scm.variables, _answered(solution, solution.values))
        samples.index = pd.MultiIndex.from_arrays([rows.index.to_flat_index()[origin], number])
        samples.index.names = [rows.index.name or "row", "draw"]
        chosen = _typical_draws(query, solution, origin)
        query, solution = query[chosen], solution[chosen]

    def frame(values: Values) -> pd.DataFrame:
        return decode(scm.variables, values).set_axis(rows.index)

    def series(name: str, numbers: Any) -> pd.Series:
        return pd.Series(
            numbers.cpu().numpy() if isinstance(numbers, Tensor) else numbers, rows.index, name=name
        )

    direct = query.predict(query.held)
    scores = _answered(
        solution,
        {"distance": solution.distance, "naturalness": _naturalness(query, solution.values)},
    )
    return Answer(
        model=model,
        settings=settings,
        values=in_place_of(rows, scm.variables, _answered(solution, solution.values)),
        status=series("status", solution.status_names()),
        distance=series("distance", scores["distance"]),
        naturalness=series("naturalness", scores["naturalness"]),
        factual_naturalness=series("factual_naturalness", _naturalness(query, query.factual)),
        feasible_share=series("feasible_share", share),
        factual=frame(query.factual),
        targets=frame({name: query.held[name] for name in change}),
        direct=frame(direct),
        moves=pd.DataFrame(_moves(query, solution, direct), rows.index),
        find_nearest=partial(_nearest, query, solution, list(change), settings, rows.index),
        samples=samples,
        draw_rows=origin,
        pictures=None
        if model.image is None or images is None
        else ImageQuery(
            model.image, images.pixels.to(model.device), images.originals, query, solution
        ),
    )


def _check_names(model: DeepSCM, change: Mapping[str, Any], settings: QuerySettings) -> None:
    model.scm.graph.require(change, "the change")
    model.scm.graph.require(settings.fixed, "`fixed`")
    model.scm.graph.require(settings.weights, "`weights`")
    for name in set(change).intersection(settings.fixed):
        raise InputError(f"{name!r} is both changed and fixed. Choose one.")


def _draws(seen: Values, draws: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each draw, its row and its number within that row."""
    incomplete = has_empty_cell(seen.values()).cpu().numpy()
    counts = np.where(incomplete, draws or _DRAWS_WHEN_INCOMPLETE, draws or 1)
    if counts.sum() > max(_MOST_DRAWS, len(counts)):
        raise InputError(
            f"The query needs {counts.sum():,} draws; the limit is {_MOST_DRAWS:,}. "
            "Lower `draws`, or ask about fewer rows at once."
        )
    origin = np.repeat(np.arange(len(counts)), counts)
    return origin, np.arange(len(origin)) - (counts.cumsum() - counts)[origin]


def _answered(solution: Solution, values: Values) -> Values:
    infeasible = solution.status == Status.infeasible
    return {name: column.masked_fill(infeasible, math.nan) for name, column in values.items()}


def _typical_draws(query: Query, solution: Solution, origin: np.ndarray) -> Tensor:
    """For each row, the draw nearest the mean among those with its commonest status.

    An average of draws need not be natural, or even a legal row.
    """
    draws = pd.DataFrame({"row": origin, "status": solution.status.cpu().numpy()})
    group = draws.groupby(["row", "status"]).ngroup().to_numpy()
    size = np.bincount(group)
    # Answered draws first vote together against infeasible ones.
    side = draws.groupby(["row", draws["status"] == Status.infeasible]).ngroup().to_numpy()
    draws["minority"], draws["rarity"], draws["spread"] = (
        -np.bincount(side)[side],
        -size[group],
        0.0,
    )
    for name, variable in query.scm.variables.items():
        value = solution.values[name].cpu().numpy()
        if variable.is_nominal:
            alike = pd.Series(value).groupby([group, value]).transform("size").to_numpy()
            draws["spread"] += 10 * (1 - alike / size[group])
        else:
            draws["spread"] += (
                (value - (np.bincount(group, value) / size)[group]) / variable.std
            ) ** 2
    best = draws.sort_values(["row", "minority", "rarity", "status", "spread"]).drop_duplicates(
        "row"
    )
    return torch.tensor(best.index.to_numpy(), device=query.device)


def _naturalness(query: Query, values: Values) -> Tensor:
    """The largest ε at which the changed variables and their ancestors are all natural."""
    scores = [query.naturalness.log_score(query.scm[n](values), values[n]) for n in query.nodes]
    return torch.stack(scores).amin(dim=0).exp()


def _moves(query: Query, solution: Solution, direct: Values) -> dict[str, np.ndarray]:
    """How far each free ancestor ended from where do() leaves it; 1 if a class changed."""
    moves = {}
    for name in query.nodes:
        if name not in query.held:
            gap = solution.values[name] - direct[name]
            moves[name] = gap.abs().sign() if query.scm.variables[name].is_nominal else gap
    return {name: move.cpu().numpy() for name, move in _answered(solution, moves).items()}


@torch.no_grad()
def _nearest(
    query: Query, solution: Solution, changed: list[str], settings: QuerySettings, index: pd.Index
) -> pd.DataFrame:
    nearest = {name: torch.full_like(query.held[name], math.nan) for name in changed}
    rows = (solution.status == Status.infeasible).nonzero()[:, 0]
    if len(rows) and settings.method == "natural":
        found = nearest_feasible(query[rows], solution[rows].values, changed)
        for name in changed:
            nearest[name][rows] = found[name]
    return decode(query.scm.variables, nearest).set_axis(index)
