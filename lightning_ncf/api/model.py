"""A fitted model, as users meet it."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lightning_ncf.api.answer import Answer
from lightning_ncf.api.asking import ask, row_random
from lightning_ncf.checkpoint import MODEL_FILE, load_model, save_model
from lightning_ncf.config.queries import Method, QuerySettings
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError
from lightning_ncf.metrics.model_check import check_model
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.encoding import decode, encode
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import has_empty_cell


class Model(DeepSCM):
    def counterfactual(
        self,
        rows: pd.DataFrame,
        change: Mapping[str, Any],
        method: Method = "natural",
        **settings: Any,
    ) -> Answer:
        """What each row would have been, had some variables taken other values.

        Args:
            rows: The factual rows. Empty cells are drawn given the others.
            change: For each variable, one value, one per row, or `shifted(…)` or `scaled(…)`.
            method: "natural", "do" or "backtracking".
            settings: `eps`, `distance`, `measure`, `fixed`, `draws`, `seed` and the others of
                `lightning_ncf.config.queries.QuerySettings`.
        """
        parsed = QuerySettings.parse(settings | {"method": method}, "the query")
        return ask(self, rows, change, parsed)

    @torch.no_grad()
    def noise(self, rows: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
        """Each ordered variable's standard normal noise; empty where it or a parent is empty.

        For a whole-number or ordinal variable it is a draw from the posterior.
        """
        values = {n: v.to(self.device) for n, v in encode(self.variables, rows).items()}
        random = row_random(rows.index, seed)
        columns = {}
        for name in sorted(self.variables, key=[str(label) for label in rows.columns].index):
            if not self.variables[name].is_nominal:
                involved = (name, *self.graph.parents(name))
                empty = has_empty_cell(values[each] for each in involved)
                filled = {each: values[each].nan_to_num() for each in involved}
                noise = self.scm[name](filled).abduct(filled[name], random)
                columns[name] = noise.masked_fill(empty, torch.nan).cpu().numpy()
        return pd.DataFrame(columns, index=rows.index)

    @torch.no_grad()
    def sample(self, count: int, seed: int = 0) -> pd.DataFrame:
        """Rows drawn from the model's attributes."""
        if count < 0:
            raise InputError(f"Cannot draw {count} rows.")
        return decode(self.variables, self.scm.sample(RowRandom.of(torch.arange(count), seed)))

    def check(self, rows: pd.DataFrame, seed: int = 0) -> pd.DataFrame:
        """Likelihood, calibration and signs of a missing edge, on rows it was not fitted on."""
        complete = Rows.of(self.variables, rows).complete().to(self.device)
        if not len(complete):
            raise InputError("The check needs rows with no empty cell, and there are none.")
        records = check_model(self.scm, complete.values, RowRandom.of(complete.index, seed))
        return pd.DataFrame(records).set_index("variable")

    def to_pyro(self) -> Callable[..., Any]:
        """The attributes as a Pyro model with one sample site per variable."""
        from lightning_ncf.scm.pyro_export import as_pyro_model

        return as_pyro_model(self.scm)

    def save(self, path: str | PathLike[str]) -> None:
        path = Path(path)
        save_model(self, path / MODEL_FILE if path.is_dir() else path)

    def __repr__(self) -> str:
        lines = ["Model"]
        for mechanism in self.scm.learned():
            name, parents = mechanism.variable.name, self.graph.parents(mechanism.variable.name)
            causes = f" <- {', '.join(parents)}" if parents else ""
            lines.append(
                f"  {name}{causes}: {mechanism.variable.describe()}; {mechanism.describe()}"
            )
        if self.image is not None:
            causes, size = ", ".join(self.graph.parents(self.image.name)), self.image.shape
            lines.append(f"  {self.image.name} <- {causes}: {self.config.image.kind}, shape {size}")
        return "\n".join(lines)


def load(path: str | PathLike[str]) -> Model:
    """Load a model file, or the model of a run folder."""
    return load_model(Model, Path(path), {})
