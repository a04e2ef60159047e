import shutil

import pytest
import torch

import lightning_ncf as ncf
from lightning_ncf.cli import main
from lightning_ncf.errors import TrainingDivergedError
from lightning_ncf.scm.flow import Flow
from lightning_ncf.training.images import ImagePlan
from lightning_ncf.training.run_folder import RunFolder

QUIET = ["wandb.mode=disabled", "trainer.progress=false"]


def short(digits, *more):
    steps = ["trainer.max_steps=12", "trainer.checkpoint_every=4", "stages.fine_tuning.steps=1"]
    return [f"data.root={digits}", "evaluation.max_rows=13", *steps, *QUIET, *more]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_has_its_files_and_is_never_overwritten(digit_run, digits, capsys):
    for name in ("config.yaml", "model.ckpt", "evaluation/rows.parquet", "evaluation/report.html"):
        assert (digit_run / name).is_file()
    before = contents(digit_run)
    command = ["train", "morphomnist-vscm", "--out", str(digit_run), f"data.root={digits}"]
    assert main([*command, "trainer.max_steps=200"]) == 0
    assert "already finished" in capsys.readouterr().out
    assert main([*command, "trainer.max_steps=200", "seed=1"]) == 1
    assert "seed was 0 and is now 1" in capsys.readouterr().err
    assert main(["evaluate", str(digit_run), "--out", str(digit_run / "evaluation")]) == 1
    assert contents(digit_run) == before


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(ncf.InputError, match="is not a run"):
        ncf.train("toy1", tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_truncated_test_file_is_refused_before_training(digits, tmp_path, capsys):
    data = shutil.copytree(digits, tmp_path / "data")
    images = data / "t10k-images-idx3-ubyte.gz"
    images.write_bytes(images.read_bytes()[:500])
    assert (
        main(["train", "morphomnist-hscm", "--out", str(tmp_path / "run"), f"data.root={data}"])
        == 1
    )
    assert images.name in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_one_bad_step_is_skipped_and_said(digits, tmp_path, monkeypatch, caplog):
    step = ImagePlan.training_step
    monkeypatch.setattr(
        ImagePlan,
        "training_step",
        lambda plan, *rest: step(plan, *rest) * (torch.nan if plan.global_step == 5 else 1),
    )
    model = ncf.train("morphomnist-vscm", tmp_path / "run", short(digits))
    assert "Skipped step 5 of 'image'" in caplog.text
    assert all(value.isfinite().all() for value in model.image.mechanism.parameters())


def test_divergence_names_the_node_and_keeps_the_last_good_checkpoint(tmp_path, monkeypatch):
    loss, calls = Flow.loss, []

    def poisoned(flow, values):
        calls.append(flow.variable.name)
        return loss(flow, values) * (
            torch.nan if calls[-1] == "n3" and calls.count("n3") > 11 else 1
        )

    monkeypatch.setattr(Flow, "loss", poisoned)
    with pytest.raises(TrainingDivergedError, match="'n3'"):
        ncf.train("toy1", tmp_path, [*QUIET, "trainer.max_steps=99", "trainer.checkpoint_every=5"])
    kept = torch.load(tmp_path / "checkpoints" / "attributes-step000000010.ckpt")
    assert RunFolder(tmp_path).progress() == {"attributes": (10, False)}
    assert all(v.isfinite().all() for v in kept["state_dict"].values() if torch.is_tensor(v))


def test_the_data_command_draws_given_values(digits, tmp_path):
    values = str(digits / "t10k-morpho.csv")
    command = ["data", "morphomnist", "--mnist", str(digits / "mnist"), "--out", str(tmp_path)]
    assert main([*command, "--values", values, "--split", "t10k", "--workers", "1"]) == 0
    name = "t10k-images-idx3-ubyte.gz"
    assert (tmp_path / name).read_bytes() == (digits / name).read_bytes()
    assert main([*command, "--split", "t10k"]) == 1
