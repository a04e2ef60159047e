"""W&B runs in a process of its own, which follows the history. The job never waits for it while
it works, so no failure or hang of W&B can stop training, not even in W&B's exit hook."""

import logging
import os
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lightning_ncf.config.tracking import WandbConfig

log = logging.getLogger(__name__)

# A pre-empted job has little time left, and the next one sends whatever is missing.
_SECONDS_AFTER_A_FAILURE = 10


class WandbProcess:
    def __init__(self, settings: WandbConfig, folder: Path) -> None:
        self._folder, home = folder, folder.resolve() / "wandb"
        home.mkdir(exist_ok=True)
        environment = {
            "WANDB_ERROR_REPORTING": "false",
            # Unset, W&B asks Kubernetes for the pod's image with the pod's token, even offline.
            "WANDB_DOCKER": "",
            # Tables and models wait here for their upload; W&B would put them in the user's home.
            "WANDB_DATA_DIR": str(home),
            "WANDB_CACHE_DIR": str(home / "cache"),
            **os.environ,
            "WANDB_MODE": settings.mode,
            "PYTHONPATH": os.pathsep.join(sys.path),
            "PYTHONIOENCODING": "utf-8",
        }
        # The caller's own W&B service, if it has one, is left alone.
        environment.pop("WANDB_SERVICE", None)
        module = "lightning_ncf.training.wandb_upload"
        with (home / "errors.log").open("ab") as errors:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(home.parent), settings.model_dump_json()],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                env=environment,
                # Ctrl-C is for the job, which then ends this process in good order.
                start_new_session=True,
            )
        self._relay = threading.Thread(target=self._relay_messages, daemon=True)
        self._relay.start()

    def _relay_messages(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                level, _, message = line.decode(errors="replace").rstrip().partition(" ")
                log.log(logging.INFO if level == "info" else logging.WARNING, "%s", message)

    def finish(self, succeeded: bool, seconds: float) -> bool:
        """Whether W&B took everything in time."""
        assert self._process.stdin is not None
        with suppress(OSError), self._process.stdin as pipe:
            pipe.write(b"succeeded\n" if succeeded else b"failed\n")
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(seconds)
        finally:
            self._process.kill()
        if self._process.wait() == 0:
            self._relay.join(1)
            return True
        log.warning(
            "W&B failed or did not finish in %g s; see %s. Nothing is lost. To try again: "
            "ncf wandb send %s",
            *(seconds, self._folder / "wandb" / "errors.log", shlex.quote(str(self._folder))),
        )
        return False


@contextmanager
def wandb_process(settings: WandbConfig, folder: Path) -> Iterator[None]:
    process = None
    try:
        process = None if settings.mode == "disabled" else WandbProcess(settings, folder)
    except OSError as error:
        log.warning("Going on without W&B, which did not start: %s", error)
    succeeded, seconds = False, min(settings.timeout, _SECONDS_AFTER_A_FAILURE)
    try:
        yield
        succeeded, seconds = True, settings.timeout
    finally:
        if process is not None:
            process.finish(succeeded, seconds)
