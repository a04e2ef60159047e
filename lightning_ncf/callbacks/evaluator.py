"""One batch of test rows to its lines of the result table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.config.evaluation import EvaluationConfig
from lightning_ncf.counterfactuals.distances import distance_named
from lightning_ncf.counterfactuals.lagrangian import check_applies
from lightning_ncf.counterfactuals.methods import solve
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.query import Query, Solution
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.metrics.judges import Judge, Outcome
from lightning_ncf.metrics.summary import change_name
from lightning_ncf.metrics.targets import draw_targets
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.encoding import decode_column
from lightning_ncf.scm.randomness import RowRandom

_ROWS_WITH_IMAGES = 64
_MOST_DEFAULT_QUERIES = 6


@dataclass
class _Line:
    """One (query, method) for a batch. `like` is an earlier line whose equal rows it copies."""

    keys: dict[str, Any]
    outcome: Outcome
    solution: Solution | None = None
    like: "_Line | None" = None
    columns: dict[str, Tensor] = field(default_factory=dict)
    # Per row: its image if it is kept for display, or None.
    images: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.images = np.full(len(self.outcome.index), None, dtype=object)

    def fresh(self) -> Tensor:
        """The rows that no earlier line has drawn and judged already."""
        if self.like is None:
            return torch.ones_like(self.outcome.index, dtype=torch.bool)
        mine, theirs = self.outcome.values, self.like.outcome.values
        return torch.stack([mine[name] != theirs[name] for name in mine]).any(dim=0)


def planned_changes(model: DeepSCM, settings: EvaluationConfig) -> Sequence[tuple[str, ...]]:
    """The queries, checked. By default: variables with causes and effects, then other causes."""
    graph, distance = model.scm.graph, distance_named(settings.distance)
    causes = [name for name in model.variables if model.graph.descendants(name)]
    ordered = sorted(causes or model.variables, key=lambda name: not graph.parents(name))
    changes = settings.change or [(name,) for name in ordered[:_MOST_DEFAULT_QUERIES]]
    for names in changes:
        graph.require(names, "the change")
        for part in graph.independent_parts(names) if settings.solver == "lagrangian" else ():
            if set(part) - set(names):
                naturalness = Naturalness(measure=settings.measure)
                variables = [model.variables[name] for name in part]
                check_applies(variables, naturalness, distance)
    return changes


class Evaluator:
    """`test` is the whole test set, so that no row's target depends on its batch."""

    def __init__(
        self,
        model: DeepSCM,
        settings: EvaluationConfig,
        judges: Sequence[Judge],
        test: Rows,
        seed: int,
    ) -> None:
        self._model, self._settings, self._judges, self._seed = model, settings, judges, seed
        self.changes = planned_changes(model, settings)
        self._columns = {n: v[~v.isnan()].to(model.device) for n, v in test.values.items()}
        self._costly = test.index[: settings.costly_rows].to(model.device)
        self._pictured = test.index[:_ROWS_WITH_IMAGES].to(model.device)

    @torch.no_grad()
    def __call__(self, batch: Rows) -> pd.DataFrame:
        random = RowRandom.of(batch.index, self._seed)
        factual = Outcome(
            batch.index, random, batch.values, batch.values, (), batch.images, batch.images
        )
        lines = [_Line({"method": "factual"}, factual), *self._solve(factual)]
        with torch.autocast(self._model.device.type, enabled=False):
            self._judge(lines, batch)
        return pd.concat([self._frame(line) for line in lines])

    def _solve(self, factual: Outcome) -> Iterator[_Line]:
        scm, settings = self._model.scm, self._settings
        noise, distance = (
            scm.abduct(factual.values, factual.random),
            distance_named(settings.distance),
        )
        for names, targets in product(self.changes, settings.targets):
            random = factual.random.fork("targets")
            held = {
                n: draw_targets(
                    targets, scm.variables[n], factual.values[n], self._columns[n], random
                )
                for n in names
            }
            first = None
            for eps, method in product(settings.eps, dict.fromkeys(("do", *settings.methods))):
                naturalness = Naturalness(eps, settings.measure)
                query = Query(
                    scm, factual.values, noise, held, factual.random, naturalness, distance
                )
                solution = solve(query, method, settings)  # type: ignore[arg-type]
                keys = {
                    "change": change_name(names),
                    "targets": targets,
                    "eps": eps,
                    "method": method,
                }
                outcome = replace(factual, values=solution.values, held=names, images=None)
                line = _Line(keys, outcome, solution, like=first)
                first = first or line
                yield line

    def _judge(self, lines: list[_Line], batch: Rows) -> None:
        """Fill each line's columns and images.

        Images go in small chunks, and each is abducted once for all lines.
        """
        node = self._model.image if batch.images is not None else None
        positions = torch.arange(len(batch), device=batch.index.device)
        fresh = [line.fresh() for line in lines]
        pictured = torch.isin(batch.index, self._pictured)
        for chunk in node.chunks(positions) if node else [slice(None)]:
            if node is not None and batch.images is not None:
                random = lines[0].outcome.random[chunk]
                noise = node.abduct(batch.images[chunk], take(batch.values, chunk), random)
            for line, is_fresh in zip(lines, fresh, strict=True):
                rows = positions[chunk][is_fresh[chunk]]
                if not len(rows):
                    continue
                outcome = line.outcome[rows]
                if node is not None and outcome.images is None:
                    drawn = node.generate(noise[is_fresh[chunk]], outcome.values)
                    outcome = replace(outcome, images=drawn)
                self._record(line, rows, outcome)
                if outcome.images is not None:
                    shown = pictured[rows]
                    for row, image in zip(rows[shown].tolist(), outcome.images[shown], strict=True):
                        line.images[row] = image.cpu().numpy()
        for line, is_fresh in zip(lines, fresh, strict=True):
            if line.like is not None:
                same = ~is_fresh.cpu()
                line.images[same.numpy()] = line.like.images[same.numpy()]
                for name, column in line.like.columns.items():
                    line.columns.setdefault(name, column.clone())[same] = column[same]

    def _record(self, line: _Line, rows: Tensor, outcome: Outcome) -> None:
        costly = torch.isin(outcome.index, self._costly)
        for judge in self._judges:
            judged, subject = (rows[costly], outcome[costly]) if judge.costly else (rows, outcome)
            for name, figures in (judge(subject) if len(judged) else {}).items():
                if name not in line.columns:
                    shape = (len(line.outcome.index), *figures.shape[1:])
                    line.columns[name] = torch.full(shape, torch.nan, dtype=figures.dtype)
                line.columns[name][judged.cpu()] = figures.cpu()

    def _frame(self, line: _Line) -> pd.DataFrame:
        variables, outcome = self._model.variables, line.outcome
        columns: dict[str, Any] = {"index": outcome.index.cpu().numpy()}
        columns |= {"change": "", "targets": "", "eps": np.nan} | line.keys
        if line.solution is not None:
            columns["status"] = line.solution.status_names()
            columns["distance"] = line.solution.distance.cpu().numpy()
        for name, variable in variables.items():
            column = decode_column(variable, outcome.values[name])
            columns[f"value/{name}"] = column.astype("str") if column.dtype == object else column
        for name, figures in line.columns.items():
            columns[name] = figures.numpy() if figures.dim() == 1 else list(figures.numpy())
        frame = pd.DataFrame(columns | {"image": line.images})
        if line.solution is None:
            return frame
        # An infeasible row gets no values. Its closest attempt is a line of its own.
        failed = frame["status"] == "infeasible"
        blank = frame.loc[failed, ["index", "change", "targets", "eps", "method", "status"]]
        attempts = (
            [frame[failed].assign(method="attempt")] if line.keys["method"] == "natural" else []
        )
        return pd.concat([frame[~failed], blank, *attempts])
