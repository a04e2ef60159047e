"""`ncf wandb`: sending a folder's logs to W&B afterwards, and saving a dashboard there."""

import os
from collections.abc import Iterable
from pathlib import Path

from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.config.schema import merged
from lightning_ncf.config.tracking import WandbConfig
from lightning_ncf.errors import InputError
from lightning_ncf.training.history import Entry, History, last_job
from lightning_ncf.training.wandb_process import WandbProcess


def send(folder: Path, overrides: Iterable[str] = ()) -> None:
    """Offline unless the overrides say otherwise, whatever the folder's own jobs did."""
    settings, _ = _opened(folder, overrides)
    if not WandbProcess(settings, folder).finish(True, settings.timeout):
        raise InputError(f"W&B did not take all of {folder}. Try a longer wandb.timeout.")


def save_layout(folder: Path, overrides: Iterable[str] = ()) -> str:
    """Add a view to the W&B project, and return its address."""
    settings, entries = _opened(folder, overrides)
    if settings.entity is None:
        raise InputError("Name the W&B user or team that has the project, with wandb.entity=NAME.")
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    from lightning_ncf.training.wandb_layout import workspace

    try:
        if not wandb.login(prompt=False, verify=False):
            raise InputError("There is no API key. Run `wandb login`, or set WANDB_API_KEY.")
        return workspace(settings.entity, settings.project, entries).save().url
    except wandb.Error as error:
        raise InputError(f"W&B did not save the dashboard: {error}") from None


def _opened(folder: Path, overrides: Iterable[str]) -> tuple[WandbConfig, list[Entry]]:
    history, changes = History(folder), parse_overrides(overrides)
    if not (entries := history.read()):
        raise InputError(f"{history.path} does not exist. Give the folder of a run.")
    if set(changes) - {"wandb"}:
        raise InputError("Only keys under wandb. can be set here.")
    stored = last_job(entries).get("config", {}).get("wandb", {}) | {"mode": "offline"}
    settings = WandbConfig.parse(merged(stored, changes.get("wandb", {})), "the wandb settings")
    if settings.mode == "disabled":
        raise InputError("Set wandb.mode to online or offline.")
    return settings, entries
