"""The W&B process: it copies a folder's history into the folder's one W&B run, as it grows.

An entry's place in the history is its W&B step. Online, the server says where it has got to.
Offline runs cannot be resumed, so each job writes the whole run anew, under the same id.
"""

import json
import os
import re
import secrets
import shlex
import shutil
import sys
import threading
import time
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from lightning_ncf.config.tracking import WandbConfig
from lightning_ncf.files import replacing
from lightning_ncf.training.history import Entry, History, Repeats, last_job, latest_scalars

STEP = "trainer/global_step"
_SECONDS_BETWEEN_READS = 2


class Job(threading.Thread):
    """Waits for the job's last word, or for its death, and then gives W&B a limited time."""

    def __init__(self, seconds: float) -> None:
        super().__init__(daemon=True)
        self.ended, self.succeeded, self._seconds = threading.Event(), False, seconds

    def run(self) -> None:
        self.succeeded = os.read(sys.stdin.fileno(), 64).strip() == b"succeeded"
        self.ended.set()
        time.sleep(self._seconds)
        os._exit(1)


def upload(folder: Path, settings: WandbConfig, job: Job, following: BaseFileLock) -> None:
    history, repeats = History(folder), Repeats()
    entries = history.read()
    run = _start(folder, settings, last_job(entries))
    run.define_metric(STEP, hidden=True)
    run.define_metric("*", step_metric=STEP)
    first, place, is_last_read = run.step, 0, False
    while True:
        for entry in entries[place:]:
            fresh = repeats.removed(entry)
            if place >= first and any(fresh.values()):
                step = {} if entry["step"] is None else {STEP: entry["step"]}
                run.log(_values(fresh, history) | step, step=place, commit=True)
            place += 1
        if is_last_read:
            break
        if is_last_read := job.ended.wait(_SECONDS_BETWEEN_READS):
            following.release()
        entries += history.read()
    run.summary.update(latest_scalars(entries))
    models = [entry["model"] for entry in entries if "model" in entry]
    if models and settings.log_model:
        run.log_model(history.media_file(models[-1]), name=f"model-{run.id}")
    written, url = Path(run.dir).parent, None if run.offline else run.url
    run.finish(exit_code=int(not job.succeeded))
    for copy in written.parent.glob("offline-run-*"):
        if copy != written and (copy / f"run-{run.id}.wandb").exists():
            shutil.rmtree(copy, ignore_errors=True)
    offline = f"offline. To upload it: wandb sync {shlex.quote(str(written))}"
    _say("info", f"The W&B run is {f'at {url}' if url else offline}")


def _start(folder: Path, settings: WandbConfig, job: Entry) -> Any:
    import wandb

    options: dict[str, Any] = {
        "dir": folder,
        "id": _identity(folder),
        "project": settings.project,
        "entity": settings.entity,
        "name": settings.name or folder.name,
        "job_type": job.get("job"),
        "config": job.get("config"),
        "settings": wandb.Settings(
            silent=True,
            console="off",
            host="",
            disable_git=True,
            save_code=False,
            label_disable=True,
            sagemaker_disable=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_disable_machine_info=True,
            x_save_requirements=False,
        ),
    }
    if settings.mode == "online":
        try:
            if not wandb.login(prompt=False, verify=False):
                raise wandb.Error("There is no API key. Run `wandb login`, or set WANDB_API_KEY.")
            return wandb.init(mode="online", resume="allow", **options)
        except wandb.Error as error:
            _say("warning", f"W&B goes on offline. {error}")
            # A start that failed can leave its id taken in W&B's service.
            wandb.teardown()
    return wandb.init(mode="offline", **options)


def _identity(folder: Path) -> str:
    """The run's id, kept from its first job. A sweep's agent chooses it."""
    path = folder / "wandb" / "run-id"
    if not path.is_file():
        with replacing(path) as staged:
            staged.write_text(os.environ.get("WANDB_RUN_ID") or secrets.token_hex(6))
    return path.read_text().strip()


def _values(fresh: dict[str, dict[str, Any]], history: History) -> dict[str, Any]:
    import wandb

    media: dict[str, Any] = {}
    for kind in ("images", "tables"):
        for name, file in fresh[kind].items():
            if not (path := history.media_file(file)).is_file():
                continue
            key = media_key(name)
            if kind == "images":
                media[key] = wandb.Image(path)
            else:
                table = json.loads(path.read_bytes())
                media[key] = wandb.Table(table["columns"], table["data"], allow_mixed_types=True)
    return fresh["scalars"] | media


def media_key(name: str) -> str:
    """W&B makes a path of the name, which holds the names of users' variables."""
    return re.sub(r'\.\.|[\\<>:"|?*]', "_", name)


def _say(level: str, message: str) -> None:
    # The job may be gone.
    with suppress(OSError):
        print(level, " ".join(message.split()), flush=True)


def _take_turn(following: BaseFileLock, job: Job) -> bool:
    """Of jobs that run side by side, one follows the history for all. It reads once more after it
    lets go, so a job that ends before its turn has nothing left to send."""
    while True:
        has_ended = job.ended.is_set()
        with suppress(Timeout):
            following.acquire(timeout=0)
            return True
        if has_ended:
            return False
        job.ended.wait(_SECONDS_BETWEEN_READS)


def main(folder: Path, settings: WandbConfig) -> int:
    job = Job(settings.timeout)
    job.start()
    try:
        following = FileLock(folder / "wandb" / "following.lock")
        if _take_turn(following, job):
            # The process of an earlier job may still be finishing.
            with FileLock(folder / "wandb" / "writing.lock"):
                upload(folder, settings, job, following)
    except Exception as error:
        traceback.print_exc()
        _say("warning", f"Going on without W&B, which failed: {error}")
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), WandbConfig.model_validate_json(sys.argv[2])))
