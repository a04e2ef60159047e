"""What the report of `ncf explain` shows about the advice and its audit."""

import pandas as pd

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.advice_quality import (
    option_quality,
    rejected,
)
from lightning_ncf.api.audit import Audit, groupings
from lightning_ncf.api.options_table import describe
from lightning_ncf.metrics.fairness import group_table
from lightning_ncf.metrics.recourse import compare
from lightning_ncf.report.recourse_figures import chains_figure, panels
from lightning_ncf.report.recourse_page import Panel

MEASURES = (
    "Validity is the share of rows with an accepted answer; the rest is over the shared rows, "
    "which every method solved. Sparsity is the share of features that stay in their tenth of the "
    "range, and unchanged the share that keep their very value. Proximity is the least L2 "
    "distance, on numbers scaled to 0…1 and one-hot categories. Diversity is the mean cost between "
    "two answers of a row."
)
_COSTS = {
    "cheapest": "that of their cheapest option",
    "options": "the mean of their options",
    "posterior": "the mean of their accepted draws",
}
_PEOPLE_LISTED, _FEATURES_PLOTTED = 10, 3
_CONVERGED, _ROWS_DIAGNOSED = 1.05, 500


def option_panels(advice: Advice, posterior: pd.DataFrame) -> list[Panel]:
    measures = compare({"options": option_quality(advice), "raw posterior": posterior})
    listed = pd.DataFrame({"action": describe(advice, advice.actions)}, advice.options.index)
    listed = listed.join(advice.scores[["cost", "probability"]]).rename_axis(["row", "rank"])
    first = listed.index.isin(listed.index.unique("row")[:_PEOPLE_LISTED], level="row")
    asked = {
        "share": advice.actions.mean(),
        "people_share": advice.actions.groupby(level=0).any().mean(),
    }
    changes = pd.DataFrame(asked).rename_axis("feature").query("share > 0")
    return [
        Panel("examples", "The first rows", "All are in options.csv.", listed[first], True),
        Panel(
            "changes",
            "What the options change",
            "The share of options that change each feature, and of people with such an option.",
            changes.sort_values("share", ascending=False),
        ),
        Panel("quality", "Quality", MEASURES, measures),
    ]


def audit_panels(result: Audit, posterior: pd.DataFrame) -> list[Panel]:
    advice, settings = result.advice, result.settings
    drawn = group_table(posterior["mean_cost"], groupings(rejected(advice), settings.by), None)
    found = [
        Panel(
            "audit",
            "Cost of recourse",
            f"A person's cost is {_COSTS[settings.cost]}; people with no option are counted apart. "
            "A gap is to all other people, and brackets hold 95% intervals over people. One gap in "
            "twenty may leave out zero by chance; the findings at the top allow for that.",
            result.groups,
        ),
        Panel(
            "posterior_cost",
            "Mean cost of the accepted draws",
            "The raw posterior, before pruning, as in the paper's Table 3.",
            drawn[["people", "cost", "cost_low", "cost_high", "cost_std"]],
        ),
    ]
    if result.parity is not None and len(result.parity):
        note = (
            f"Parity holds if no two groups differ in mean cost by more than "
            f"{settings.cost_threshold:g}. The bounds on the largest gap allow for all pairs."
        )
        found.insert(1, Panel("parity", "Demographic parity", note, result.parity))
    alone = [f"{start} by {by}" for by in settings.by for start in ("group", "above group")]
    people = result.people[["cost", "above everyone", *alone]].head(_PEOPLE_LISTED)
    title, note = "People beside their groups", "How far a cost lies above the mean: people.csv."
    found.append(Panel("people", title, note, people.rename_axis("row"), True))
    features = _most_changed(advice)[:_FEATURES_PLOTTED]
    for by in (settings.by or (None,)) if features else ():
        figure, axes = panels(len(features), 4, 3.3)
        for feature, ax in zip(features, axes, strict=True):
            result.plot(feature, by, ax=ax)
        note = (
            "The raw posterior's median and 90% interval, or each category's share. The lines mark "
            "the median, or the commonest category, of each group's draws and of everyone's."
        )
        title = f"Where the posterior takes people{f', by {by}' if by else ''}"
        found.append(Panel(f"people_by_{by}", title, note, figure, True))
    return found


def sampler_panels(advice: Advice) -> list[Panel]:
    each = advice.diagnose(rejected(advice).index[:_ROWS_DIAGNOSED])
    summary = {
        "rows checked": len(each),
        "converged": (each["r_hat"] < _CONVERGED).mean(),
        "median effective draws": each["ess"].median(),
        "rows with a divergence": int((each["divergences"] > 0).sum()),
    }
    chains = pd.Index([advice.settings.chains], name="chains")
    note = "For each row's worst feature. Options are valid whether or not the chains agree."
    found = [Panel("convergence", "Convergence", note, pd.DataFrame(summary, chains))]
    space, first = advice.space, rejected(advice).index[:1]
    draws = advice.posterior(first)[0][0]
    moves = (draws.flatten(0, 1).std(dim=0) > 0).tolist()
    places = [j for j in space.positions(_most_changed(advice), "the plot") if moves[j]]
    for j in sorted(places, key=lambda j: j in space.levelled)[:1]:
        figure = chains_figure(space.features[j], draws[..., j].numpy())
        note = "Chains that agree have like densities, and ranks that keep to the dashed lines."
        found.append(Panel("chains", f"The chains of row {first[0]}", note, figure))
    if advice.levels is not None:
        note = "The change in a number, or the share of a category, with its 90% interval."
        levels = advice.levels.summary().rename(
            columns={"low": "median_low", "high": "median_high"}
        )
        found.append(Panel("levels", "The population and group levels", note, levels))
    return found


def _most_changed(advice: Advice) -> list[str]:
    counts = advice.actions.sum().sort_values(ascending=False, kind="stable")
    return counts.index[counts > 0].tolist()
