"""The W&B run: offline unless the user asks, with no prompt and nothing about the host."""

import logging
import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.config.schema import Config
from lightning_ncf.errors import InputError

log = logging.getLogger(__name__)


@contextmanager
def tracking(config: Config, folder: Path, job: str) -> Iterator[WandbLogger | None]:
    settings = config.wandb
    if settings.mode == "disabled":
        yield None
        return
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        yield WandbLogger(save_dir=folder)
        return
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    try:
        if settings.mode == "online" and not wandb.login(prompt=False, verify=False):
            raise InputError(
                "wandb.mode is online, but there is no API key. Run `wandb login`, set "
                "WANDB_API_KEY, or leave the mode offline and sync later."
            )
        run = wandb.init(
            dir=folder,
            mode=settings.mode,
            project=settings.project,
            entity=settings.entity,
            name=settings.name or folder.resolve().name,
            job_type=job,
            config=config.without_paths(),
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                console="off",
                host="",
                disable_git=True,
                disable_code=True,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
    except wandb.Error as error:
        raise InputError(f"W&B did not start: {error} Set wandb.mode=offline to go on.") from None
    run.define_metric("*", step_metric="trainer/global_step")
    failed = True
    try:
        yield WandbLogger(experiment=run, save_dir=folder)
        failed = False
    finally:
        where = shlex.quote(str(Path(run.dir).parent))
        message = f"offline. To upload it: wandb sync {where}" if run.offline else f"at {run.url}"
        run.finish(exit_code=int(failed))
        log.info("The W&B run is %s", message)
