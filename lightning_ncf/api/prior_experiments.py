"""Figures 4 to 6 of Raman et al. (2023): the raw posterior with a prior, and without it."""

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from scipy import stats

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.adviser import Adviser
from lightning_ncf.config.explain_run import ExperimentsConfig
from lightning_ncf.config.recourse import Dependence
from lightning_ncf.report.recourse_figures import draw_changes, draw_pairs, draw_shares, panels
from lightning_ncf.report.recourse_page import Panel


def prior_panels(adviser: Adviser, flat: Advice, config: ExperimentsConfig) -> list[Panel]:
    found = []
    for name, weights in config.disliked.items():
        found += _disliked(name, flat, adviser.advise(flat.rows, disliked={name: weights}))
    for name in config.increasing:
        found += _increasing(name, flat, adviser.advise(flat.rows, increasing=[name]))
    for link in config.dependence:
        found += _dependent(link, flat, adviser.advise(flat.rows, dependence=[link]))
    return found


def _disliked(name: str, flat: Advice, steered: Advice) -> list[Panel]:
    feature = flat.space.features[flat.space.names.index(name)]
    shares = {}
    for title, advice in {"symmetric prior": flat, "with dislikes": steered}.items():
        before, after = _before_and_after(advice, [name])
        moved = pd.Series(after[np.abs(after - before) > 0]).value_counts(normalize=True)
        shares[title] = moved.reindex(range(len(feature.levels)), fill_value=0.0).to_numpy()
    table = pd.DataFrame(shares, pd.Index(feature.levels, name="category"))
    figure, (ax,) = panels(1, 6)
    draw_shares(ax, feature, table)
    note = f"Weights: {steered.settings.disliked[name]}. A row may always keep what it has."
    return _pair(f"disliked_{name}", f"Disliked categories of {name}", note, figure, table)


def _increasing(name: str, flat: Advice, steered: Advice) -> list[Panel]:
    changes = {"free": _changes(flat, [name]), "only up": _changes(steered, [name])}
    lines = {
        title: {"goes_down": (change < 0).mean(), "mean change": change.mean()}
        for title, change in changes.items()
    }
    figure, (ax,) = panels(1, 6)
    draw_changes(ax, name, {title: change[:, 0] for title, change in changes.items()})
    table = pd.DataFrame(lines).T.rename_axis("prior")
    return _pair(f"increasing_{name}", f"{name} may not fall", "A truncated prior.", figure, table)


def _dependent(link: Dependence, flat: Advice, steered: Advice) -> list[Panel]:
    names = [link.cause, link.effect]
    changes = {"independent": _changes(flat, names), "dependent": _changes(steered, names)}
    fits = {title: stats.linregress(*change.T) for title, change in changes.items()}
    lines = {title: {"correlation": fit.rvalue, "slope": fit.slope} for title, fit in fits.items()}
    figure, (ax,) = panels(1, 6)
    draw_pairs(ax, names, changes)
    table = pd.DataFrame(lines).T.rename_axis("prior")
    title = f"{link.effect} follows {link.cause}"
    note = f"The prior's slope is {link.slope:g}, and its scale {link.scale:g}."
    return _pair(f"dependence_{link.effect}", title, note, figure, table)


def _before_and_after(advice: Advice, names: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each [draws of all rows, names]."""
    places = advice.space.positions(names, "`experiments`")
    after = advice.posterior()[0][..., places]
    before = advice.space.values(advice.rows)[:, None, None, places]
    before, after = (each.flatten(0, 2) for each in torch.broadcast_tensors(before, after))
    return before.numpy(), after.numpy()


def _changes(advice: Advice, names: list[str]) -> np.ndarray:
    before, after = _before_and_after(advice, names)
    return (after - before)[~np.isnan(before).any(axis=1)]


def _pair(name: str, title: str, note: str, figure: Figure, table: pd.DataFrame) -> list[Panel]:
    return [Panel(f"{name}_figure", title, "", figure), Panel(name, "", note, table)]
