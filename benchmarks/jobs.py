"""Small data, and jobs that start quickly, which the cluster benchmarks and the tests share."""

import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from lightning_fabric.plugins.environments.lightning import find_free_network_port

from lightning_ncf.cli import main
from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.data_modules.morphomnist.files import write_split

# Every process is a fork of one that has already imported torch and Lightning.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["lightning_ncf.api.training", "torch._dynamo"])

TINY = {
    "extends": "morphomnist-hscm",
    "data": {"root": "data", "validation_share": 0.2},
    # The digit has a cause here, so that a mechanism needs descent and stops early.
    "graph": [
        "thickness -> intensity -> image",
        "thickness -> digit -> image",
        "thickness -> image",
    ],
    "mechanisms": {"hidden": 4, "bins": 4},
    "image": {
        "patch": 7,
        "levels": [
            {"width": 4, "encoder_blocks": 1},
            {"width": 4, "latent_blocks": 1, "latent_channels": 2},
        ],
    },
    "judge": {"width": 2, "hidden": 4},
    "guide": {"width": 2, "hidden": 4},
    "stages": {
        "attributes": {"steps": 60, "batch_size": 16, "validate_every": 2, "learning_rate": 0.05},
        **{
            stage: {"steps": 10, "batch_size": 8, "validate_every": 4}
            for stage in ("judge", "guide", "image", "fine_tuning")
        },
    },
    "trainer": {"accelerator": "cpu", "checkpoint_every": 4, "progress": False},
    "evaluation": {"every": 0, "costly_rows": 2},
    "wandb": {"mode": "disabled"},
}


def write_bars(root: Path, train_rows: int, test_rows: int) -> None:
    """Files in MorphoMNIST's format. Each image is a bar, and its digit is where the bar starts."""
    random = np.random.default_rng(0)
    for split, rows in (("train", train_rows), ("t10k", test_rows)):
        thickness = random.uniform(1, 7, rows)
        digit = thickness.astype(int) + random.integers(-1, 4, rows)
        intensity = 90 + 20 * thickness + random.uniform(-15, 15, rows)
        across = np.arange(28) - 2 * digit[:, None]
        line = (thickness[:, None] - across).clip(0, 1) * (across >= 0) * intensity[:, None]
        images = np.pad(np.repeat(line[:, None], 20, axis=1), [(0, 0), (4, 4), (0, 0)])
        table = pd.DataFrame({"thickness": thickness, "intensity": intensity, "digit": digit})
        write_split(root, split, images.astype(np.uint8), table)


def write_tiny_config(folder: Path) -> Path:
    """All five stages of a very small H-SCM, with a prime number of test rows."""
    write_bars(folder / "data", 150, 13)
    (folder / "tiny.yaml").write_text(yaml.safe_dump(TINY))
    return folder / "tiny.yaml"


def start(
    command: Sequence[object],
    ranks: int,
    log: Path,
    prepare: Callable[[], Any] | None = None,
    context: Any = FORKS,
) -> list[BaseProcess]:
    """Run `ncf COMMAND` as ranks on one thread each, after `prepare`. No launcher watches them."""
    words, port = [*map(str, command), f"trainer.devices={ranks}"], str(find_free_network_port())
    processes = []
    for rank in range(ranks):
        variables = {"LOCAL_RANK": str(rank), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}
        processes.append(context.Process(target=_rank, args=(words, variables, log, prepare)))
        processes[-1].start()
    return processes


def _rank(
    words: list[str], variables: dict[str, str], log: Path, prepare: Callable[[], Any] | None
) -> None:
    os.environ.update(variables, OMP_NUM_THREADS="1")
    torch.set_num_threads(1)
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    if prepare is not None:
        prepare()
    sys.exit(main(words))


def wait(processes: Sequence[BaseProcess], seconds: float = 600) -> list[int | None]:
    """The exit statuses. A process that hangs is killed, and gives None."""
    statuses = []
    for process in processes:
        process.join(seconds)
        statuses.append(process.exitcode)
        process.kill()
    return statuses


def weights(run: Path) -> dict[str, Any]:
    """The model's state, with its tensors as bytes."""
    state = torch.load(run / "model.ckpt")["state"]
    return {
        name: value.numpy().tobytes() if torch.is_tensor(value) else value
        for name, value in state.items()
    }


def as_one_of_several() -> None:
    """A `prepare` that sends a lone process through all that several ranks go through."""
    TrainerConfig.ranks = property(lambda config: 2)
