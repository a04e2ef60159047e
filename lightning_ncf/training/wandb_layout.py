"""The W&B dashboard: a few panels in reading order, in place of one for each name."""

import re

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace, WorkspaceSettings

from lightning_ncf.training.history import KINDS, Entry
from lightning_ncf.training.wandb_upload import STEP, media_key

# By section: names that a pattern matches share a panel if its groups are equal.
_CURVES: dict[str, tuple[str, ...]] = {
    "Learning curves": (
        r"(\w+)/(?:validation_)?(loss)",
        r"(\w+)/(?:validation_)?(reconstruction|kl|counterfactual|excess|multiplier)",
    ),
    "Effectiveness on validation rows": (
        r"validation/(effectiveness_error)",
        r"validation/(.+)/answered/(?:do|natural)/predictor/(.+)",
    ),
}
_BARS = {
    "Held-out fit": (r"validation/(log_likelihood)",),
    "Test rows": (
        r"test/.+/(coverage)",
        r"test/(.+)/answered/(?:do|natural|backtracking)/((?:predictor|truth)/.+|realism)",
    ),
}


def workspace(entity: str, project: str, entries: list[Entry]) -> Workspace:
    """Panels for the names that a history has."""
    scalars, images, tables = (
        list(dict.fromkeys(name for entry in entries for name in entry.get(kind, ())))
        for kind in KINDS
    )
    sections: dict[str, list] = {}
    for section, patterns in _CURVES.items():
        groups = _grouped(scalars, patterns).items()
        sections[section] = [panels.LinePlot(title=title, x=STEP, y=y) for title, y in groups]
    sections["Samples: factual, do(), natural"] = [
        panels.MediaBrowser(title=name, media_keys=[media_key(name)]) for name in images
    ]
    for section, patterns in _BARS.items():
        groups = _grouped(scalars, patterns).items()
        sections[section] = [panels.BarPlot(title=title, metrics=y) for title, y in groups]
    sections["Tables"] = [panels.WeavePanelSummaryTable(table_name=media_key(n)) for n in tables]
    return Workspace(
        entity=entity,
        project=project,
        name="Natural counterfactuals",
        sections=[
            Section(name=n, panels=each, is_open=True) for n, each in sections.items() if each
        ],
        settings=WorkspaceSettings(x_axis=STEP),
    )


def _grouped(names: list[str], patterns: tuple[str, ...]) -> dict[str, list]:
    groups: dict[str, list] = {}
    for pattern in patterns:
        for match in filter(None, (re.fullmatch(pattern, name) for name in names)):
            groups.setdefault(": ".join(match.groups()), []).append(match[0])
    return groups
