"""Real processes: kills, launchers and several ranks."""

import os
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
import torch
from lightning_fabric.plugins.environments.lightning import find_free_network_port

import lightning_ncf as ncf
from benchmarks.faults import PHASES, Kill, draw_kills, finish, get_stuck, strike
from benchmarks.jobs import FORKS, start, wait, weights, write_tiny_config
from lightning_ncf.config.training import TrainerConfig
from lightning_ncf.training.launching import check_launcher, environment
from lightning_ncf.training.run_folder import RunFolder

NCF = ["-m", "lightning_ncf.cli"]
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_tiny_config(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def whole(config):
    """An undisturbed run on two ranks."""
    run = config.parent / "whole"
    finish(["train", config, "--out", run], run, 2)
    return run


def lengths(run):
    return {stage: steps for stage, (steps, _) in RunFolder(run).progress().items()}


def test_two_ranks_killed_at_every_stage_end_with_the_same_weights(config, whole, tmp_path):
    run = tmp_path / "run"
    command = ["train", config, "--out", run]
    for kill in draw_kills(len(PHASES), ranks=2, seed=0):
        strike(command, run, 2, kill, lengths(whole))
    finish(command, run, 2)
    assert weights(run) == weights(whole)


def test_three_ranks_resume_exactly(config, tmp_path):
    """With three, the order in which gradients are summed begins to matter."""
    runs = [tmp_path / "whole", tmp_path / "run"]
    commands = [["train", config, "--out", run, "--stage", "image"] for run in runs]
    kill = Kill(PHASES.index("image"), 0.1, True, signal.SIGKILL, rank=1)
    strike(commands[1], runs[1], 3, kill, {"image": 10})
    for command, run in zip(commands, runs, strict=True):
        finish(command, run, 3)
    first, second = (torch.load(RunFolder(run).stage("image").weights)["state"] for run in runs)
    torch.testing.assert_close(first, second, rtol=0, atol=0)


def test_two_ranks_take_the_steps_of_one_with_twice_the_batch(config, whole, tmp_path):
    ncf.train(config, tmp_path, ["stages.attributes.batch_size=32"], stages=["attributes"])
    one, two = (torch.load(RunFolder(run).stage("attributes").weights) for run in (tmp_path, whole))
    assert one["steps"] == two["steps"]
    for name, value in one["state"].items():
        if torch.is_tensor(value):
            torch.testing.assert_close(value, two["state"][name])


def test_bad_input_on_two_ranks_is_said_once(config, whole, tmp_path):
    log = tmp_path / "log"
    assert wait(start(["train", config, "--out", whole, "seed=1"], 2, log), 60) == [1, 1]
    assert log.read_text().count("seed was 0") == 1 and "Traceback" not in log.read_text()


def test_a_rank_that_is_stuck_ends_when_another_dies(config, tmp_path):
    log, is_stuck = tmp_path / "log", FORKS.Event()
    prepare = partial(get_stuck, is_stuck)
    processes = start(["train", config, "--out", tmp_path / "run"], 2, log, prepare)
    assert is_stuck.wait(300)
    processes[1].kill()
    assert wait(processes, 60) == [1, -signal.SIGKILL]
    assert "Another process of this job failed or died" in log.read_text()


def test_a_job_stopped_under_lightnings_launcher_goes_on_as_two_torchrun_nodes(
    config, whole, tmp_path
):
    run = tmp_path / "run"
    command = [*NCF, "train", str(config), "--out", str(run), "wandb.mode=offline"]
    options = {"env": ONE_THREAD, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    job = subprocess.Popen([sys.executable, *command, "trainer.devices=2"], **options)
    while job.poll() is None and not RunFolder(run).stage("attributes").points():
        time.sleep(0.01)
    job.terminate()
    # The pipe closes only once the spawned rank has gone too.
    output = job.communicate(timeout=300)[0].decode()
    assert job.returncode == 75 and output.count("Not finished") == 1, output

    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={find_free_network_port()}"]
    nodes = [
        subprocess.Popen(
            [*torchrun, f"--node-rank={n}", *command, "trainer.num_nodes=2"], **options
        )
        for n in range(2)
    ]
    outputs = [node.communicate(timeout=300)[0].decode() for node in nodes]
    assert [node.returncode for node in nodes] == [0, 0], outputs
    assert "Resuming from step" in outputs[0] and "Resuming" not in outputs[1]
    assert weights(run) == weights(whole)

    together = pd.read_parquet(run / "evaluation" / "rows.parquet")
    alone = ncf.evaluate(run, overrides=["wandb.mode=disabled"]).rows
    assert together["index"].nunique() == 13
    pd.testing.assert_frame_equal(together, alone, atol=1e-4, check_dtype=False)


SRUN = {"SLURM_NTASKS": "4", "SLURM_TASK_PID": "1", "SLURM_STEP_ID": "0"}


@pytest.mark.parametrize(
    ("variables", "settings", "advice"),
    [
        ({"TORCHELASTIC_RUN_ID": "a", "WORLD_SIZE": "8", "LOCAL_WORLD_SIZE": "4"}, {}, "nodes=2"),
        (SRUN | {"SLURM_NTASKS_PER_NODE": "2"}, {"devices": 4}, "devices=2 trainer.num_nodes=2"),
        (SRUN, {"devices": 4}, "--ntasks-per-node"),
        ({}, {"num_nodes": 2}, "srun or torchrun"),
        ({}, {"devices": 100_000}, "CPU's limit"),
    ],
)
def test_a_config_that_does_not_fit_its_launcher_is_refused(
    monkeypatch, variables, settings, advice
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ncf.InputError, match=advice):
        check_launcher(TrainerConfig(accelerator="cpu", **settings))


def test_a_batch_script_without_srun_spawns_its_ranks(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_TASK_PID", "1")
    assert not environment(TrainerConfig(devices=4)).creates_processes_externally


def test_slurm_does_not_resume_a_strangers_checkpoint(chain_table, tmp_path, monkeypatch):
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SLURM_NTASKS", "1")
    model = ncf.fit(chain_table[:99], ["x -> y"], verbose=False, trainer={"max_steps": 2})
    assert model.steps == {"attributes": 2}


@pytest.mark.parametrize(("status", "requeues"), [(0, False), (1, False), (75, True)])
def test_the_sbatch_script_requeues_only_an_unfinished_run(tmp_path, status, requeues):
    for name, body in (("srun", f"exit {status}"), ("scontrol", 'echo "$@"')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    script = Path(__file__).parents[1] / "examples" / "train.sbatch"
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    done = subprocess.run(["bash", script], env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "requeue 7\n" * requeues)
