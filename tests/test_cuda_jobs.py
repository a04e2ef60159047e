"""Skipped without a GPU. One is enough: NCCL is tried with a single rank."""

import signal

import pytest
import torch

from benchmarks.faults import PHASES, Kill, strike
from benchmarks.jobs import as_one_of_several, start, wait, write_tiny_config
from lightning_ncf.training.run_folder import RunFolder

pytestmark = pytest.mark.skipif(not torch.cuda.device_count(), reason="needs a GPU")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_a_gpu_job_stops_and_resumes(tmp_path, precision):
    run, log = tmp_path / "run", tmp_path / "run.log"
    command = ["train", write_tiny_config(tmp_path), "--out", run, "trainer.accelerator=cuda"]
    command += [f"trainer.precision={precision}", "trainer.accumulate_grad_batches=2"]
    command += ["stages.image.steps=60", "evaluation.every=20"]
    strike(command, run, 1, Kill(PHASES.index("image"), 0.5, False, signal.SIGTERM), {"image": 60})
    assert wait(start(command, 1, log, as_one_of_several)) == [0], log.read_text()
    assert "of stage image." in log.read_text()
    assert RunFolder(run).progress()["image"] == (60, True)
    state = torch.load(run / "model.ckpt")["state"]
    assert all(value.isfinite().all() for value in state.values() if torch.is_tensor(value))
