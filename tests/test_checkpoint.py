import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
import torch

import lightning_ncf as ncf
from lightning_ncf.api.info import info
from lightning_ncf.cli import main

STORED = Path(__file__).parent / "stored"


def test_a_saved_model_gives_the_same_answers(chain, chain_table, tmp_path):
    chain.save(tmp_path / "moved.ckpt")
    loaded, rows = ncf.load(tmp_path / "moved.ckpt"), chain_table.head(50)
    assert loaded.counterfactual(rows, {"y": 2}).values.equals(
        chain.counterfactual(rows, {"y": 2}).values
    )
    assert "y <- x: continuous; linear" in repr(loaded)
    assert loaded.steps == chain.steps and loaded.steps["attributes"] > 0


def test_a_model_written_on_a_gpu_loads_on_the_cpu(chain, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
        chain.save(tmp_path / "m.ckpt")
    assert b"cuda:7" in (tmp_path / "m.ckpt").read_bytes()
    loaded = ncf.load(tmp_path / "m.ckpt")
    torch.testing.assert_close(list(loaded.parameters()), list(chain.parameters()), rtol=0, atol=0)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_loading_never_runs_code(tmp_path):
    torch.save({"format": Call(os.mkdir, str(tmp_path / "ran"))}, tmp_path / "m.ckpt")
    with pytest.raises(ncf.InputError, match="not a lightning-ncf checkpoint"):
        ncf.load(tmp_path / "m.ckpt")
    assert not (tmp_path / "ran").exists()


def with_keys(**keys):
    return lambda path, saved: torch.save(saved | keys, path)


def with_config(**keys):
    return lambda path, saved: torch.save(saved | {"config": saved["config"] | keys}, path)


def doubled(times):
    nested = ["x"]
    for _ in range(times):
        nested = [nested, nested]
    return nested


def compressed(path, saved):
    torch.save(saved | {"state": {"x": torch.zeros(10**6)}}, plain := io.BytesIO())
    with zipfile.ZipFile(plain) as old, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path, _: path.write_bytes(path.read_bytes()[:999]), "cut short"),
        (lambda path, _: path.write_text("x,y\n1,2\n"), "not a lightning-ncf checkpoint"),
        (lambda path, _: torch.save({"state_dict": {}}, path), "not a lightning-ncf model"),
        (with_keys(version=3, news=1), "version 3.*up to 2. Upgrade"),
        (with_keys(version="2"), "no format version"),
        (with_keys(state={}), "is damaged"),
        (with_keys(white_level=0), "damaged: white_level"),
        (with_keys(image_shape=(1, 10**6, 10**6)), "damaged: image_shape"),
        (with_config(seed="x"), "seed is .x."),
        (with_config(graph="/etc/hostname"), "graph is not a list"),
        (with_config(seed=doubled(60)), "not a lightning-ncf checkpoint"),
        (with_keys(fitted_on=Call(bytearray, 10**7)), "not a lightning-ncf checkpoint"),
        (with_keys(variables=torch.zeros(1).expand(10**6)), "not a lightning-ncf checkpoint"),
        (compressed, "not a lightning-ncf checkpoint"),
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


def test_a_small_file_cannot_ask_for_a_huge_network(tmp_path):
    saved = torch.load(STORED / "v1" / "mixed.ckpt")
    saved["config"]["image"]["levels"] = [{"width": 512, "latent_blocks": 2}] * 2
    torch.save(saved, tmp_path / "m.ckpt")
    with pytest.raises(ncf.InputError, match="do not fit") as refusal:
        ncf.load(tmp_path / "m.ckpt")
    # Before the network was built, and not when its weights were found to differ.
    assert isinstance(refusal.value.__cause__, MemoryError)


def test_version_1_is_migrated_and_saved_as_version_2(tmp_path):
    old = ncf.load(STORED / "v1" / "mixed.ckpt")
    assert old.white_level == 65535 and old.steps == old.figures == {}
    old.white_level = 4095
    old.save(tmp_path / "m.ckpt")
    new = ncf.load(tmp_path / "m.ckpt")
    assert [info(p)["version"] for p in (STORED / "v1" / "mixed.ckpt", tmp_path / "m.ckpt")] == [
        1,
        2,
    ]
    assert new.white_level == 4095 and new.variables == old.variables
    torch.testing.assert_close(list(new.parameters()), list(old.parameters()), rtol=0, atol=0)


def test_a_model_file_does_not_name_its_user(chain, tmp_path, monkeypatch):
    home = tmp_path / "alice"
    monkeypatch.setenv("HOME", str(home))
    chain.save(tmp_path / "m.ckpt")
    model = ncf.load(tmp_path / "m.ckpt")
    paths = {"table": str(home / "trial" / "t.csv"), "cache": "/scratch/alice"}
    sections = {"data": paths, "wandb": {"entity": "alice", "name": "alice's"}}
    model.config = model.config.model_copy(
        update={k: getattr(model.config, k).model_copy(update=v) for k, v in sections.items()}
    )
    model.save(tmp_path / "m.ckpt")
    assert b"alice" not in (tmp_path / "m.ckpt").read_bytes()
    assert ncf.load(tmp_path / "m.ckpt").config.data.table == paths["table"]

    command = ["export", str(tmp_path / "m.ckpt"), "--out", str(tmp_path / "shared.ckpt")]
    assert main(command) == 0 and main(command) == 1
    assert b"trial" not in (tmp_path / "shared.ckpt").read_bytes()


def test_a_model_file_cannot_choose_where_to_write_or_upload(chain, tmp_path):
    chain.save(path := tmp_path / "m.ckpt")
    with_config(data={"cache": "/elsewhere"}, wandb={"entity": "stranger"})(path, torch.load(path))
    config = ncf.load(path).config
    assert config.data.cache is None and config.wandb.entity is None


def test_a_moved_checkpoint_explains_itself(digit_run, tmp_path, capsys):
    moved = shutil.copy(digit_run / "model.ckpt", tmp_path / "moved.ckpt")
    assert main(["info", str(moved)]) == 0
    text = capsys.readouterr().out
    for part in ("version 2", "torch 2.", "thickness -> intensity", "image 200"):
        assert part in text
    assert "1 x 28 x 28" in text and "digit: categorical" in text and "image/loss" in text
    assert main(["info", str(moved), "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)["figures"]
    query = json.loads((digit_run / "evaluation" / "metrics.json").read_text())["queries"][0]
    name = "test/intensity,uniform,eps=0.001/answered/natural/predictor/thickness"
    assert figures[name] == query["errors"]["answered"]["natural"]["predictor/thickness"]["mean"]


def test_info_on_a_half_finished_run_of_version_1(capsys):
    run = STORED / "v1" / "half_finished" / "run"
    before = sorted(run.rglob("*"))
    assert main(["info", str(run)]) == 0
    text = capsys.readouterr().out
    assert "unfinished" in text and "attributes 12, judge 12, image 4 so far" in text
    assert sorted(run.rglob("*")) == before
