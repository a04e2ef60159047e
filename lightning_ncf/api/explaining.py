"""`ncf.explain`: what each rejected row could change in order to be accepted."""

from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lightning_ncf.api.advice import Advice
from lightning_ncf.checkpoint import read_bounded
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.classifiers import as_classifier
from lightning_ncf.recourse.consequences import Consequences
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.groups import Grouping
from lightning_ncf.recourse.level_fitting import fit_levels
from lightning_ncf.recourse.levels import Levels
from lightning_ncf.recourse.posterior import RowPrior
from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.sampling import sample
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.encoding import select_columns


def explain(
    classifier: Any,
    rows: pd.DataFrame,
    data: pd.DataFrame,
    *,
    scm: DeepSCM | None = None,
    fitted_levels: Levels | str | PathLike[str] | None = None,
    **settings: Any,
) -> Advice:
    """A few diverse options for each rejected row, cheapest first.

    Args:
        classifier: Has `predict_proba(DataFrame)`, maps a DataFrame to probabilities of the wanted
            outcome, or is a torch module.
        rows: The rows to advise.
        data: The training rows, which give the features' types, ranges and costs.
        scm: A model from `ncf.fit`. Consequences then follow its graph, and options are natural.
        fitted_levels: `advice.levels` of an earlier call, or the file of `advice.save_levels`.
        settings: `options`, `threshold`, `fixed`, `increasing`, `ranges`, `rules`, `groups`, `seed`
            and the others of `lightning_ncf.config.recourse.RecourseSettings`.
    """
    parsed = RecourseSettings.parse(settings, "the arguments of explain")
    names = _feature_names(classifier, rows, data, parsed)
    parsed = parsed.model_copy(update={"features": names})
    # A caller's inference mode would leave the sampler without gradients.
    with torch.inference_mode(False), torch.no_grad():
        space = FeatureSpace.of(data, parsed)
        like = pd.concat(select_columns(data.head(1), names).values(), axis="columns")
        judge = as_classifier(classifier, space, parsed, like)
        constraints = Constraints(space, parsed)
        factual = space.values(rows)
        probability = judge.probability(factual)
        rejected = (probability < parsed.threshold).nonzero()[:, 0]
        consequences = _consequences(scm, constraints, parsed)
        if consequences:
            consequences.refuse_gaps(factual[rejected], rows.index[rejected.numpy()])
        problem = Problem.of(factual[rejected], judge, constraints, parsed, consequences)

        levels = None if fitted_levels is None else _checked_levels(fitted_levels, space)
        grouping = levels.grouping if levels else Grouping.of(data, space, parsed)
        group = grouping.names(rows, space)
        if levels is None and parsed.level_count > 1:
            levels = fit_levels(data, grouping, judge, constraints, parsed)
        prior = levels.prior(group, constraints) if levels else RowPrior.flat(len(rows))
        return Advice(
            rows=rows.copy(),
            probability=pd.Series(probability.numpy(), rows.index, name="probability"),
            group=None if grouping == Grouping() else group,
            levels=levels,
            like=like,
            sampled=rejected.numpy(),
            chains=sample(problem, prior[rejected]),
        )


def _feature_names(
    classifier: Any, rows: pd.DataFrame, data: pd.DataFrame, settings: RecourseSettings
) -> tuple[str, ...]:
    for role, table in (("rows", rows), ("data", data)):
        if not isinstance(table, pd.DataFrame):
            raise InputError(f"`{role}` must be a pandas DataFrame, not {type(table).__name__}.")
    if data.empty:
        raise InputError("`data` is empty. Give the rows that the classifier was trained on.")
    shared = [label for label in data.columns if str(label) in set(map(str, rows.columns))]
    names = settings.features or getattr(classifier, "feature_names_in_", shared)
    if not len(names):
        raise InputError("`rows` and `data` have no column in common.")
    return tuple(dict.fromkeys(map(str, names)))


def _consequences(
    model: DeepSCM | None, constraints: Constraints, settings: RecourseSettings
) -> Consequences | None:
    if model is None:
        if settings.indirect:
            raise InputError("`indirect` features follow their causes, so they need `scm`.")
        return None
    if not isinstance(model, DeepSCM):
        raise InputError(
            f"`scm` must come from ncf.fit or ncf.load, not be a {type(model).__name__}."
        )
    return Consequences(model.scm, constraints.space, constraints.fixed, settings.eps)


def _checked_levels(levels: Levels | str | PathLike[str], space: FeatureSpace) -> Levels:
    if not isinstance(levels, Levels):
        if not Path(levels).is_file():
            raise InputError(f"{levels} does not exist. Give a file from `advice.save_levels`.")
        levels = Levels.of_content(read_bounded(Path(levels)), str(levels))
    layouts = [[(f.name, f.levels, f.observed) for f in s.features] for s in (levels.space, space)]
    if layouts[0] != layouts[1]:
        raise InputError(
            "The levels were fitted on other features or other training rows. Give the same "
            "`data`, or leave out `fitted_levels` to fit them again."
        )
    return levels
