"""Who starts the processes: Lightning's launcher, torchrun or SLURM, and on which devices."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from lightning_fabric import Fabric
from lightning_fabric.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)

from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.errors import InputError
from lightning_ncf.training.exits import PARENT, is_spawned

_MOST_ON_FEW_CORES = 8


def accelerator(config: TrainerConfig) -> str:
    """CUDA or the CPU; Apple's GPUs have no float64, which the attributes need."""
    if config.accelerator == "cpu" or (
        config.accelerator == "auto" and not torch.cuda.is_available()
    ):
        return "cpu"
    if torch.cuda.device_count() < config.devices:
        raise InputError(
            f"trainer.devices is {config.devices}, but torch sees {torch.cuda.device_count()} GPUs."
        )
    return "cuda"


def environment(config: TrainerConfig) -> ClusterEnvironment:
    if config.ranks > 1 and TorchElasticEnvironment.detect():
        return TorchElasticEnvironment()
    if config.ranks > 1 and _srun_tasks() > 1:
        # Lightning's own requeueing saves outside the run, where the next job of any run finds it.
        return SLURMEnvironment(auto_requeue=False)
    return LightningEnvironment()


def check_launcher(config: TrainerConfig) -> None:
    """Refuse a config that does not fit the processes: they would wait for each other in vain."""
    most = max(_MOST_ON_FEW_CORES, os.cpu_count() or 1)
    if accelerator(config) == "cpu" and config.devices > most:
        raise InputError(f"trainer.devices is {config.devices}, but {most} is this CPU's limit.")
    variables = os.environ
    if TorchElasticEnvironment.detect():
        launcher, ranks = "torchrun", int(variables["WORLD_SIZE"])
        devices = int(variables.get("LOCAL_WORLD_SIZE", config.devices))
    elif (ranks := _srun_tasks()) > 1:
        if "SLURM_NTASKS_PER_NODE" not in variables:
            raise InputError("Give SLURM --ntasks-per-node, one task per device, and not --ntasks.")
        launcher, devices = "srun", int(variables["SLURM_NTASKS_PER_NODE"])
    elif config.num_nodes > 1 and not {"MASTER_PORT", "NODE_RANK"} <= variables.keys():
        raise InputError(
            f"trainer.num_nodes is {config.num_nodes}. Start the job with srun or torchrun, or "
            "set MASTER_ADDR, MASTER_PORT and NODE_RANK on each node."
        )
    else:
        return
    if (config.devices, config.ranks) != (devices, ranks):
        raise InputError(
            f"{launcher} started {ranks} processes, {devices} on each node. Set "
            f"trainer.devices={devices} trainer.num_nodes={max(1, ranks // devices)}."
        )


def _srun_tasks() -> int:
    """A batch script sees the job's task count too, but it is no step and runs once."""
    is_script = "SLURM_TASK_PID" in os.environ and "SLURM_STEP_ID" not in os.environ
    is_shell = SLURMEnvironment.job_name() in ("bash", "interactive")
    return 1 if is_script or is_shell else int(os.environ.get("SLURM_NTASKS", 1))


def launch(config: TrainerConfig) -> None:
    """Start the other ranks unless a launcher has, and connect to them. Trainers reuse both."""
    cluster = environment(config)
    if not cluster.creates_processes_externally:
        os.environ[PARENT] = str(os.getpid())
    fabric = Fabric(
        accelerator=accelerator(config),
        strategy="ddp",
        devices=config.devices,
        num_nodes=config.num_nodes,
        plugins=[cluster],
    )
    with _ending_with_the_parent():
        fabric.launch()


@contextmanager
def _ending_with_the_parent() -> Iterator[None]:
    """A spawned rank would wait half an hour to connect to a parent that has died."""
    connected = threading.Event()

    def watch() -> None:
        while not connected.wait(1):
            if os.getppid() != int(os.environ[PARENT]):
                os._exit(1)

    if is_spawned():
        threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        connected.set()
