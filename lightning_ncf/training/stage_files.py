"""One stage's files: its points to resume from, and its weights once it is done."""

import logging
import zipfile
from pathlib import Path
from typing import Any

from torch import nn

from lightning_ncf.checkpoint import read_tensors, write_tensors
from lightning_ncf.errors import InputError
from lightning_ncf.files import remove_leftovers, writing

log = logging.getLogger(__name__)


class StageFiles:
    def __init__(self, folder: Path, stage: str) -> None:
        self._folder, self._stage = folder, stage
        self.weights = folder / f"{stage}.ckpt"

    def point(self, step: int) -> Path:
        return self._folder / f"{self._stage}-step{step:09d}.ckpt"

    def points(self) -> list[Path]:
        """Oldest first. Version 1 had a single one, `<stage>-resume.ckpt`, which sorts first."""
        names = (f"{self._stage}-resume.ckpt", f"{self._stage}-step{'[0-9]' * 9}.ckpt")
        return [path for name in names for path in sorted(self._folder.glob(name))]

    def prune(self, keep: int) -> None:
        for path in self.points()[:-keep]:
            path.unlink()

    def tidy(self) -> None:
        """Clear up after a killed job, and set damaged files aside. Hold the stage's lock."""
        remove_leftovers(self._folder, f"{self._stage}[.-]*")
        for path in [*filter(Path.exists, [self.weights]), *reversed(self.points())]:
            if is_whole(path):
                return
            set_aside(path, "The stage goes on from its last good checkpoint, if it has one.")

    @property
    def is_done(self) -> bool:
        return self.weights.is_file()

    def steps(self) -> int | None:
        """How far the newest readable file has come."""
        for path in [self.weights, *reversed(self.points())]:
            if is_whole(path):
                return read_tensors(path)["steps" if path == self.weights else "global_step"]
        return None

    def store(self, network: nn.Module, steps: int) -> None:
        write_tensors({"steps": steps, "state": network.state_dict()}, self.weights)
        # The last point has the optimiser, with which the stage can be trained for longer.
        self.prune(keep=1)

    def restore(self, network: nn.Module) -> int:
        """Load a finished stage, and return how many steps it took."""
        content: dict[str, Any] = read_tensors(self.weights)
        try:
            network.load_state_dict(content["state"])
        except (KeyError, RuntimeError) as error:
            raise InputError(f"{self.weights} belongs to another run. Remove it.") from error
        return content["steps"]


def is_whole(path: Path) -> bool:
    """Tests the archive's checksums, which torch.load does not."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except PermissionError:
        raise
    # A damaged file can raise nearly anything from the zip reader.
    except Exception:
        return False


def set_aside(path: Path, consequence: str) -> None:
    with writing(path):
        aside = path.replace(path.with_name(f"{path.name}.damaged"))
    log.warning("%s is cut short or damaged, and is now %s. %s", path, aside.name, consequence)
