import os
import shutil

import pytest
import torch

import lightning_ncf as ncf


def test_a_saved_model_gives_the_same_answers(chain, chain_table, tmp_path):
    chain.save(tmp_path / "moved.ckpt")
    loaded, rows = ncf.load(tmp_path / "moved.ckpt"), chain_table.head(50)
    assert loaded.counterfactual(rows, {"y": 2}).values.equals(
        chain.counterfactual(rows, {"y": 2}).values
    )
    assert "y <- x: continuous; linear" in repr(loaded)


class Payload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_loading_never_runs_code(tmp_path):
    torch.save({"format": Payload(str(tmp_path / "ran"))}, tmp_path / "m.ckpt")
    with pytest.raises(ncf.InputError, match="not a lightning-ncf checkpoint"):
        ncf.load(tmp_path / "m.ckpt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, _: path.write_bytes(path.read_bytes()[:999]), "cut short"),
        (lambda path, _: path.write_text("x,y\n1,2\n"), "not a lightning-ncf checkpoint"),
        (lambda path, _: torch.save({"state_dict": {}}, path), "not a lightning-ncf model"),
        (lambda path, saved: torch.save(saved | {"version": 99}, path), "version 99.*Upgrade"),
        (lambda path, saved: torch.save(saved | {"state": {}}, path), "is damaged"),
        (lambda path, _: path.unlink(), "has no model.ckpt"),
        (lambda path, _: shutil.rmtree(path.parent), "does not exist"),
    ],
)
def test_a_wrong_checkpoint_gets_one_message(chain, tmp_path, damage, message):
    path = tmp_path / "run" / "model.ckpt"
    chain.save(path)
    damage(path, torch.load(path))
    with pytest.raises(ncf.InputError, match=message):
        ncf.load(path.parent)
