"""The groups of the middle level: the values of some columns, or k-means clusters."""

import numpy as np
import pandas as pd
import torch

from lightning_ncf.config.base import Section
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.encoding import level_key, select_columns

POPULATION = "population"
_MOST_CLUSTERED_ROWS = 20_000


class Grouping(Section):
    columns: tuple[str, ...] = ()
    # Of the clusters, in the encoding.
    centres: tuple[tuple[float, ...], ...] = ()

    @classmethod
    def of(cls, data: pd.DataFrame, space: FeatureSpace, settings: RecourseSettings) -> "Grouping":
        if not isinstance(settings.groups, int):
            return cls(columns=settings.groups or ())
        from sklearn.cluster import KMeans

        if settings.groups > len(data):
            raise InputError(f"{len(data)} training rows cannot make {settings.groups} groups.")
        seed = settings.seed % 2**32
        some = data.sample(min(len(data), _MOST_CLUSTERED_ROWS), random_state=seed)
        encoded = space.encode(space.values(some)).double().numpy()
        clusters = KMeans(settings.groups, n_init=3, random_state=seed).fit(encoded)
        # Rounded, since the last bits depend on the number of threads.
        return cls(centres=clusters.cluster_centers_.round(6).tolist())

    def names(self, table: pd.DataFrame, space: FeatureSpace) -> pd.Series:
        """The name of each row's group."""
        if self.centres:
            encoded = space.encode(space.values(table)).double()
            nearest = torch.cdist(encoded, torch.tensor(self.centres, dtype=torch.float64))
            names = [f"cluster {k + 1}" for k in nearest.argmin(dim=-1).tolist()]
        else:
            texts = [_texts(column) for column in select_columns(table, self.columns).values()]
            names = [", ".join(parts) for parts in zip(*texts, strict=True)]
        return pd.Series(names or [POPULATION] * len(table), table.index, name="group", dtype=str)


def _texts(column: pd.Series) -> np.ndarray:
    """1, 1.0, "1" and True name one group."""
    codes, seen = pd.factorize(column)
    keys = [level_key(each) for each in seen]
    texts = [key if isinstance(key, str) else f"{key:.15g}" for key in keys]
    return np.array([*texts, "(empty)"], dtype=object)[codes]
