"""The answer to a counterfactual query."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from html import escape
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from lightning_ncf.api.pictures import ImageQuery
from lightning_ncf.api.verdict import verdict_table
from lightning_ncf.config.queries import QuerySettings
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.encoding import decode, decode_column, encode_column
from lightning_ncf.scm.randomness import RowRandom

# A smaller move, in standard deviations, is not worth a mention.
_NOTICEABLE = 1e-4
_ROWS_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Answer:
    """Every table and series here has the index of the rows that were asked about.

    Attributes:
        values: The counterfactual rows. The variables are empty where a row is infeasible.
        status: direct, backtracked or infeasible; for do(), direct or unnatural.
        distance: From the factual row, by the query's distance.
        naturalness: The largest ε at which the answer is natural.
        factual_naturalness: The same for the factual row.
        feasible_share: The share of a row's draws that have an answer.
        factual: The factual variables, with any empty cell as it was drawn.
        targets: What the changed variables were asked to be.
        direct: The variables as plain do() leaves them.
        moves: How far each ancestor is from where do() leaves it; 1 if a class changed.
        samples: Every draw, indexed by (row, draw), if any row had several.
    """

    values: pd.DataFrame
    status: pd.Series
    distance: pd.Series
    naturalness: pd.Series
    factual_naturalness: pd.Series
    feasible_share: pd.Series
    factual: pd.DataFrame
    targets: pd.DataFrame
    direct: pd.DataFrame
    moves: pd.DataFrame
    find_nearest: Callable[[], pd.DataFrame]
    samples: pd.DataFrame | None
    draw_rows: np.ndarray
    pictures: ImageQuery | None
    model: DeepSCM
    settings: QuerySettings

    @cached_property
    def nearest(self) -> pd.DataFrame:
        """For an infeasible row, the nearest change found that has an answer."""
        return self.find_nearest()

    @cached_property
    def images(self) -> np.ndarray | None:
        """uint8 [rows, height, width, channels] at the input's size; black where infeasible."""
        return None if self.pictures is None else self.pictures.counterfactuals()

    @cached_property
    def differences(self) -> np.ndarray:
        """int16, `images` minus the factual images; zero where a row is infeasible."""
        pictures = self._pictures()
        assert self.images is not None
        return pictures.differences(self.images)

    @cached_property
    def verdict(self) -> pd.DataFrame:
        """How far to trust each image.

        natural: Whether the answer is natural at the query's ε.
        took_change: yes, partly, no, or unclear if the judge's own error could hide the change.
        also_moved: The parents that were to stay, but read differently.
        disagreement: A pixel's mean spread over abductions, in grey levels.
        read_<parent>: What the judge sees.
        """
        natural = self.status.isin(["direct", "backtracked"])
        if self.settings.method == "backtracking":
            natural &= self.naturalness >= self.settings.eps
        return verdict_table(self._pictures(), self.model.judge_errors, natural)

    def gallery(self, path: str | PathLike[str]) -> None:
        """Write one HTML page of the first rows' images, differences and verdicts."""
        from lightning_ncf.report.gallery import render_gallery

        originals = self._pictures().originals
        assert self.images is not None
        values = (self.factual, self.values.rename(columns=str)[list(self.factual)])
        page = render_gallery(
            self.headline(), self.status, values, (originals, self.images), self.verdict
        )
        with replacing(Path(path)) as staged:
            staged.write_text(page, encoding="utf-8")

    def image_uncertainty(self, samples: int = 8) -> np.ndarray:
        """Each pixel's standard deviation over several abductions."""
        return self._pictures().uncertainty(samples)

    def image_effects(self) -> dict[str, np.ndarray]:
        """The direct, indirect and total effect of the change on each pixel."""
        return self._pictures().effects()

    def _pictures(self) -> ImageQuery:
        if self.pictures is None:
            raise InputError("This answer has no images: the model or the rows have none.")
        return self.pictures

    def interval(self, level: float = 0.9) -> pd.DataFrame:
        """Central intervals over the draws, with columns (variable, "low" or "high")."""
        if not 0 < level < 1:
            raise InputError(f"level is {level}; it must lie strictly between 0 and 1.")
        draws = self.values.rename(columns=str) if self.samples is None else self.samples
        columns = {}
        for name, variable in self.model.variables.items():
            if not variable.is_nominal:
                codes = pd.Series(encode_column(variable, draws[name]).numpy()).groupby(
                    self.draw_rows
                )
                for end, share, way in (("low", 1 - level, "lower"), ("high", 1 + level, "higher")):
                    ends = codes.quantile(share / 2, interpolation=way).to_numpy()
                    columns[name, end] = decode_column(variable, torch.tensor(ends))
        return pd.DataFrame(columns).set_axis(self.values.index)

    @cached_property
    def moved(self) -> pd.Series:
        """In words, which ancestors moved and by how much."""
        words = np.full(len(self.moves), "", dtype=object)
        for name in self.moves:
            variable, move = self.model.variables[name], self.moves[name].to_numpy()
            rows = np.flatnonzero(np.abs(move) > _NOTICEABLE * variable.std)
            if variable.levels:
                levels = self.values.rename(columns=str)[name].iloc[rows]
                notes = [f"{name} to {level}; " for level in levels]
            else:
                notes = [f"{name} {amount:+.4g}; " for amount in move[rows].tolist()]
            words[rows] += np.array(notes, dtype=object)
        return pd.Series(words, self.moves.index, dtype="str", name="moved").str.removesuffix("; ")

    def to_frame(self) -> pd.DataFrame:
        """The values, then the status and the diagnostics, as answers.csv has them."""
        verdict = [] if self.pictures is None else [self.verdict[name] for name in self.verdict]
        return self._frame(verdict)

    def _frame(self, verdict: list[pd.Series]) -> pd.DataFrame:
        extras = [
            self.status,
            self.distance,
            self.moved,
            self.naturalness,
            self.factual_naturalness,
        ]
        extras += [self.nearest[name].rename(f"nearest_{name}") for name in self.nearest]
        if self.samples is not None:
            ends = self.interval()
            extras += [self.feasible_share, *(ends[key].rename("_".join(key)) for key in ends)]
        frame = self.values.copy()
        for column in extras + verdict:
            name = str(column.name)
            while name in frame.columns:
                name = f"ncf_{name}"
            frame[name] = column.array
        return frame

    def plot(self, x: str | None = None, y: str | None = None, ax: Any = None) -> Any:
        """The factual rows, do() and the answers over a sample of the model; returns the Axes.

        By default `y` is the first changed variable and `x` the ancestor that moved most.
        """
        from matplotlib import pyplot

        from lightning_ncf.report.figures import draw_backtracking, pick_axes

        scm = self.model.scm
        values = self.values.rename(columns=str)[list(scm.variables)]
        changed = list(self.targets.columns)
        default_x, default_y = pick_axes(self.factual, values, changed, scm.graph)
        x, y = x or default_x, y or default_y
        scm.graph.require([x, y], "the plot")
        background = decode(scm.variables, scm.sample(RowRandom.of(np.arange(2000), 0)))
        ax = ax or pyplot.subplots(layout="constrained")[1]
        draw_backtracking(
            ax, x, y, background, self.factual, self.direct, values, self.settings.method
        )
        return ax

    def headline(self) -> str:
        counts = ", ".join(f"{n:,} {status}" for status, n in self.status.value_counts().items())
        changed, settings = ", ".join(self.targets.columns), self.settings
        asked = f"change({changed}), {settings.method}, ε = {settings.eps:g}"
        return f"Answer to {asked}: {counts or 'no rows'}"

    def _shown(self) -> pd.DataFrame:
        frame = self._frame([])
        if self.pictures is not None:
            frame = frame.drop(columns=self.pictures.node.name)
        return frame.dropna(axis=1, how="all") if self.status.ne("infeasible").any() else frame

    def __repr__(self) -> str:
        table = self._shown().to_string(max_rows=_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"{self.headline()}\n{table}"

    def _repr_html_(self) -> str:
        table = self._shown().to_html(max_rows=_ROWS_SHOWN, float_format="{:.4g}".format)
        return f"<p>{escape(self.headline())}</p>{table}"
