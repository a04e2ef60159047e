"""The evaluation of Raman et al. (2023), on rightly rejected test rows.

As in the paper, every feature may change, so the config's own limits and groups are set aside.
"""

import logging
from dataclasses import replace

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.advice_panels import MEASURES
from lightning_ncf.api.advice_quality import (
    option_quality,
    option_values,
    posterior_quality,
)
from lightning_ncf.api.adviser import Adviser
from lightning_ncf.api.prior_experiments import prior_panels
from lightning_ncf.config.explain_run import ExperimentsConfig
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.metrics.recourse import compare, neighbourhood, quality
from lightning_ncf.metrics.recourse_baseline import Objective, point_estimates, tuned_rate
from lightning_ncf.recourse.classifiers import ModuleClassifier
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.report.recourse_figures import curves_figure
from lightning_ncf.report.recourse_page import Panel

log = logging.getLogger(__name__)

_SET_ASIDE = (
    *("fixed", "increasing", "decreasing", "ranges", "forbidden", "disliked", "rules"),
    *("dependence", "indirect", "levels", "groups"),
)
_BASELINES: dict[str, Objective] = {"point estimate": "cost", "point estimate, L2": "distance"}
_TUNING_ROWS, _DRAWS_AS_POINTS = 100, 10


def check_experiments(config: ExperimentsConfig, space: FeatureSpace) -> None:
    space.positions([*config.disliked, *config.increasing], "`experiments`")
    for link in config.dependence:
        space.positions([link.cause, link.effect], "experiments.dependence")


def unconstrained(adviser: Adviser) -> Adviser:
    kept = adviser.settings.model_dump(exclude=set(_SET_ASIDE))
    return replace(adviser, settings=RecourseSettings.parse(kept))


def run_experiments(adviser: Adviser, config: ExperimentsConfig) -> dict[str, list[Panel]]:
    adviser = unconstrained(adviser)
    rows = adviser.rightly_rejected(adviser.applicants.test).head(config.rows)
    if rows.empty:
        raise InputError("No test row is rightly rejected, so --experiments has nothing to study.")
    log.info("Experiments: Table 2 on %d rows.", len(rows))
    note = f"{MEASURES} Every feature may change. Point estimates are Wachter's, by Adam."
    measures = table_2(adviser, adviser.advise(rows))
    table = Panel("table_2", "Beside the point estimate", note, measures)
    log.info("Experiments: priors, hierarchy and sweeps.")
    rows = rows.head(config.sweep_rows)
    flat = adviser.advise(rows)
    return {
        "The paper's Table 2": [table],
        "Priors and constraints": prior_panels(adviser, flat, config),
        "Flat against hierarchical": _hierarchy_panels(adviser, flat, config),
        "Sweeps": _sweep_panels(adviser, flat, config),
    }


def table_2(adviser: Adviser, advice: Advice) -> pd.DataFrame:
    """A point estimate needs a gradient. It gets a start for each option that we may give, and its
    learning rate is tuned on validation rows."""
    rows, space, settings = advice.rows, adviser.space, adviser.settings
    methods = {"options": option_quality(advice), "raw posterior": posterior_quality(advice)}
    classifier, threshold, factual = adviser.classifier, settings.threshold, space.values(rows)
    if isinstance(classifier, ModuleClassifier):
        held = adviser.rightly_rejected(adviser.applicants.validation).head(_TUNING_ROWS)
        for name, objective in _BASELINES.items():
            rate = tuned_rate(classifier, space.values(held), threshold, objective)
            points = point_estimates(
                classifier, factual, threshold, objective, rate, settings.options, settings.seed
            )
            lines = quality(space, factual, points, ~points.isnan().all(dim=-1))
            methods[name] = lines.set_axis(rows.index)
    return compare(methods)


def _hierarchy_panels(adviser: Adviser, flat: Advice, config: ExperimentsConfig) -> list[Panel]:
    """Figure 10: each answer among the accepted training rows of its own row's cluster."""
    space, train, label = adviser.space, adviser.applicants.train, adviser.applicants.label
    accepted = space.values(train[adviser.accepts(train) if label is None else train[label]])
    tables = {}
    for count in config.clusters:
        grouped = adviser.advise(flat.rows, groups=count)
        assert grouped.levels is not None
        homes = grouped.levels.grouping.names(flat.rows, space).to_numpy()
        neighbours = grouped.levels.grouping.names(space.table(accepted), space).to_numpy()
        answers = {"flat": _answers(flat), "hierarchical": _answers(grouped)}
        for kind in ("raw posterior", "options"):
            shared = answers["flat"][kind][1].any(1) & answers["hierarchical"][kind][1].any(1)
            for model, each in answers.items():
                points, valid = each[kind]
                parts = [
                    neighbourhood(space, accepted[near], points[chosen], config.neighbours)
                    for home in sorted(set(homes))
                    if (near := neighbours == home).sum() > max(config.neighbours)
                    and (chosen := valid & (shared & torch.tensor(homes == home))[:, None]).any()
                ]
                if parts:
                    tables[kind, count, model] = pd.concat(parts).groupby("neighbours").mean()
    if not tables:
        return []
    table = pd.concat(tables, names=["answers", "clusters", "model"]).sort_index()
    note = (
        "Groups are k-means clusters. Neighbours are the accepted training rows of the row's own "
        "cluster, and distance is cost. An outlier has a local outlier factor above 1.5."
    )
    kind = table.index[-1][0]
    figure = curves_figure(table.loc[kind], list(table))
    return [
        Panel("hierarchy_figure", f"How far the {kind} lies from the data", note, figure),
        Panel("hierarchy", "Neighbour distance and outlier factor", "", table),
    ]


def _answers(advice: Advice) -> dict[str, tuple[Tensor, Tensor]]:
    every = max(1, advice.settings.draws // _DRAWS_AS_POINTS)
    values, accepted = advice.posterior(every=every)
    drawn = values.flatten(1, 2), accepted.flatten(1)
    return {"raw posterior": drawn, "options": option_values(advice)}


def _sweep_panels(adviser: Adviser, flat: Advice, config: ExperimentsConfig) -> list[Panel]:
    """Figures 11 and 12, of the raw posterior."""
    chains, draws = flat.settings.chains, flat.settings.draws
    lengths = torch.logspace(0, 1, 7, base=draws).round().int().unique().tolist()
    sweeps = {"samples": {chains * count: posterior_quality(flat, count) for count in lengths}}
    swept = {"prior_scale": config.prior_scales, "proximity_weight": config.proximity_weights}
    for key, values in swept.items():
        if values:
            runs = ((value, adviser.advise(flat.rows, **{key: value})) for value in values)
            sweeps[key] = {value: posterior_quality(advice) for value, advice in runs}
    found = []
    for key, lines in sweeps.items():
        table = pd.DataFrame({value: each.mean() for value, each in lines.items()}).T
        table = table.rename_axis(key)
        shown = ["validity", "diversity" if key == "samples" else "sparsity", "proximity"]
        title = f"The raw posterior by {key.replace('_', ' ')}"
        note = "Each mean is over the rows that have an accepted draw at that setting."
        found.append(Panel(f"sweep_{key}_figure", title, "", curves_figure(table, shown, log=True)))
        found.append(Panel(f"sweep_{key}", "", note, table))
    return found
