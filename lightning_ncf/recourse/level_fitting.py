"""Fit the population and group levels once, on a subsample of the training rows."""

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.chains import run_chains
from lightning_ncf.recourse.classifiers import Classifier, ModuleClassifier
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.groups import Grouping
from lightning_ncf.recourse.hierarchy import Hierarchy
from lightning_ncf.recourse.levels import Levels
from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.stand_in import fit_stand_in
from lightning_ncf.scm.randomness import RowRandom

_MOST_GROUPS, _MOST_JUDGED_ROWS, _LEAST_GROUP_ROWS = 100, 50_000, 10
# The levels are sharp and correlated, so they need longer paths than a row does.
_STEPS, _LONGEST_PATH = 16, 4.0


def fit_levels(
    data: pd.DataFrame,
    grouping: Grouping,
    classifier: Classifier,
    constraints: Constraints,
    settings: RecourseSettings,
) -> Levels:
    hierarchy, groups, agreement = build_hierarchy(
        data, grouping, classifier, constraints, settings
    )
    random = RowRandom.of(torch.zeros(1), settings.seed).fork("levels")
    with classifier.evaluating():
        if settings.sampler == "nuts":
            from lightning_ncf.recourse.reference import nuts_on_levels

            chains = nuts_on_levels(hierarchy, random)
        else:
            start = 0.3 * random.normal("start", settings.chains, hierarchy.size).float()
            chains = run_chains(
                hierarchy,
                start.to(hierarchy.device),
                torch.zeros(1, settings.chains, 0, dtype=torch.long, device=hierarchy.device),
                random,
                warmup=2 * settings.warmup,
                draws=settings.draws,
                steps=_STEPS,
                sweeps=0,
                longest_path=_LONGEST_PATH,
            )
    parameters = hierarchy.unpack(chains.position[0].flatten(0, 1))
    shape = (settings.chains, settings.draws)
    return Levels(
        space=constraints.space,
        grouping=grouping,
        groups=groups,
        numbers=tuple(constraints.numbers),
        categories=tuple(constraints.categories),
        change=parameters.change.unflatten(0, shape).cpu(),
        shares=hierarchy.shares(parameters).unflatten(0, shape).cpu(),
        divergences=int(chains.divergences),
        agreement=agreement,
    )


def build_hierarchy(
    data: pd.DataFrame,
    grouping: Grouping,
    classifier: Classifier,
    constraints: Constraints,
    settings: RecourseSettings,
) -> tuple[Hierarchy, tuple[str, ...], float | None]:
    """Also gives the groups' names, and how well a stand-in agrees if one is needed."""
    if not constraints.numbers and not constraints.categories:
        raise InputError("Every feature is fixed, so there are no levels to fit. Use `levels=1`.")
    space = constraints.space
    order = RowRandom.of(torch.arange(len(data)), settings.seed).uniform("subsample").argsort()
    data = data.iloc[order[:_MOST_JUDGED_ROWS].numpy()]
    values = space.values(data)
    accepted = classifier.probability(values) >= settings.threshold
    if accepted.all() or not accepted.any():
        raise InputError(
            f"The classifier {'accepts' if accepted.all() else 'rejects'} every training row, and "
            "the levels need rows of both kinds. Use `levels=1`, or another threshold."
        )
    groups, members = _members(grouping.names(data, space), settings)
    encoded = space.encode(values)
    # A group with nobody accepted aims at the population's accepted rows.
    goal = [encoded[accepted & each if (accepted & each).any() else accepted] for each in members]
    share = max(_LEAST_GROUP_ROWS, settings.level_rows // max(1, len(groups)))
    rows = [
        (each & ~accepted).nonzero()[: share if k else settings.level_rows, 0]
        for k, each in enumerate(members)
    ]
    level = torch.arange(len(rows)).repeat_interleave(torch.tensor([len(each) for each in rows]))
    problem = Problem.of(values[torch.cat(rows)], classifier, constraints, settings)
    agreement = None
    if not isinstance(classifier, ModuleClassifier):
        classifier, agreement = fit_stand_in(classifier, values, settings)
    means = torch.stack([each.mean(dim=0) for each in goal])
    return Hierarchy(problem, classifier, level, means), groups, agreement


def _members(names: pd.Series, settings: RecourseSettings) -> tuple[tuple[str, ...], list[Tensor]]:
    """The groups' names, and a mask of the rows for the population and for each group."""
    groups = tuple(sorted(names.unique())) if settings.level_count == 3 else ()
    if len(groups) > _MOST_GROUPS:
        raise InputError(
            f"`groups` makes {len(groups)} groups; the limit is {_MOST_GROUPS}. Merge some, or "
            "give a number of clusters."
        )
    masks = [torch.tensor((names == group).to_numpy(bool)) for group in groups]
    return groups, [torch.ones(len(names), dtype=torch.bool), *masks]
