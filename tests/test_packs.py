"""Packs: made on first use or by `ncf data pack`, checked, resumed, and read lazily."""

import multiprocessing
import os
import pickle
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from lightning_ncf.cli import main
from lightning_ncf.config.loading import checked, load_config
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.errors import InputError
from lightning_ncf.imaging import packing, shards
from lightning_ncf.imaging.pack import Pack
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.training.building import build_model, rows_for

COUNT = 40
PIXELS = np.random.default_rng(0).integers(0, 256, (COUNT, 6, 10, 3), np.uint8)
STORED = Path(__file__).parent / "stored" / "pack-v1" / "ramps.h5"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Row k (from 1) has x = k and the image k.png. Shards are small, so that there are several."""
    monkeypatch.setattr(packing, "SHARD_IMAGES", 16)
    for row, pixels in enumerate(PIXELS, 1):
        Image.fromarray(pixels).save(tmp_path / f"{row}.png")
    rows = np.arange(1, COUNT + 1)
    table = pd.DataFrame({"x": rows + 0.0, "photo": [f"{row}.png" for row in rows]})
    table.assign(other=rows / 2).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that get decoded."""
    names, decode = [], shards.decode
    monkeypatch.setattr(shards, "decode", lambda s, n: names.append(Path(s).name) or decode(s, n))
    return names


def config(folder, table="t.csv", graph="x -> photo", **data):
    paths = {"table": str(folder / table), "cache": str(folder / "cache")}
    raw = {"graph": [graph], "data": paths | {"image_column": "photo"} | data}
    return checked(raw | {"trainer": {"progress": False}}, "the test")


def all_images(settings):
    """[rows, height, width, channels] in the table's order, as a model would get them."""
    source = open_source(settings)
    model, *rows = build_model(DeepSCM, settings, *source.training())
    rows = [each.to("cpu") for each in (*rows, rows_for(model, source.test().split))]
    order = torch.cat([each.index for each in rows]).argsort()
    return torch.cat([each.images for each in rows])[order].permute(0, 2, 3, 1).numpy()


def digest(settings):
    return fingerprint(Rows.of({}, *open_source(settings).training()[0]))


def pack(folder, *options, out="p.h5"):
    table = [str(folder / "t.csv"), "--image-column", "photo"]
    return main(["data", "pack", *table, "--out", str(folder / out), *options])


def test_a_folder_is_packed_once_and_again_when_it_changes(folder, decoded):
    assert np.array_equal(all_images(config(folder)), PIXELS)
    before = digest(config(folder))
    assert len(decoded) == COUNT

    (folder / "3.png").touch()
    assert digest(config(folder)) == before

    for name, pixels in (("7.png", PIXELS[6]), ("swap.png", 255 - PIXELS[6])):
        Image.fromarray(pixels).save(folder / name, compress_level=0)
        os.utime(folder / name, (0, 0))
    assert digest(config(folder)) == before
    # The same size and date, and other pixels.
    shutil.copy2(folder / "swap.png", folder / "7.png")
    assert np.array_equal(all_images(config(folder))[6], 255 - PIXELS[6])
    assert digest(config(folder)) != before
    assert len([path for path in (folder / "cache").rglob("*") if path.stat().st_size]) == 1


def test_a_damaged_cache_is_mended_and_long_unused_packs_are_dropped(folder):
    digest(config(folder))
    (old,) = (folder / "cache").glob("*.h5")
    old.write_bytes(old.read_bytes()[:3000])
    assert np.array_equal(all_images(config(folder)), PIXELS)
    digest(config(folder, image_size=4))
    own = shutil.copy(old, folder / "cache" / "mine.h5")
    for path in (old, own):
        os.utime(path, (0, 0))
    digest(config(folder, image_size=8))
    assert not old.exists() and own.exists() and len([*old.parent.glob("ncf-*.h5")]) == 2


def test_of_several_jobs_one_packs(folder, decoded):
    settings, start = config(folder), threading.Barrier(3)
    with ThreadPoolExecutor(3) as jobs:
        digests = set(jobs.map(lambda _: (start.wait(), digest(settings))[1], range(3)))
    assert len(digests) == 1 and len(decoded) == COUNT


def test_all_bad_rows_are_named_in_one_message(folder):
    (folder / "2.png").unlink()
    (folder / "18.png").write_bytes((folder / "18.png").read_bytes()[:90])
    Image.new("RGB", (6, 10)).save(folder / "1.png")
    Image.new("RGB", (300, 10)).save(folder / "35.png")
    (folder / "t.csv").write_text((folder / "t.csv").read_text().replace(",40.png", ","))
    (folder / "test.csv").write_text("x,photo\n1,5.png\n2,gone.png\n")
    with pytest.raises(InputError) as error:
        digest(config(folder, test_table=str(folder / "test.csv")))
    lines = [line.strip() for line in str(error.value).splitlines() if "Row" in line]
    expected = [
        "Row 1: '1.png' is 10 px high and 6 px wide, but most are 6 px high and 10 px wide",
        "Row 2: '2.png' is missing",
        "Row 18: '18.png' is damaged",
        "Row 35: '35.png' is 10 px high and 300 px wide; the limit is 256",
        "Row 40: the image is not given",
        "Row 2: 'gone.png' is missing",
    ]
    assert all(line.startswith(start) for line, start in zip(lines, expected, strict=True))
    assert "data.image_size" in str(error.value) and not [*(folder / "cache").glob("*.h5")]


def test_very_many_bad_rows_are_all_named_briefly(tmp_path):
    (tmp_path / "t.csv").write_text("x,photo\n" + "".join(f"{k},{k}.png\n" for k in range(300)))
    with pytest.raises(InputError, match=r"(?s)300 images.*Row 50:.*Also rows 51 to 300\.$"):
        digest(config(tmp_path))


def test_large_images_are_refused_early_and_taken_with_a_size(folder, decoded):
    for row in range(1, COUNT + 1):
        Image.new("L", (260 + row, 20), row).save(folder / f"{row}.png")
    with pytest.raises(InputError, match=r"Set data\.image_size"):
        digest(config(folder))
    assert len(decoded) == 16
    with pytest.raises(InputError, match=r"image_size is 300: give a side.*256 px\.$"):
        config(folder, image_size=300)
    images = all_images(config(folder, image_size=[5, 12]))
    assert images.shape == (COUNT, 5, 12, 1)
    assert (images == np.arange(1, COUNT + 1)[:, None, None, None]).all()


def test_modes_mix_and_twelve_bits_keep_their_contrast(folder):
    expected = PIXELS.copy()
    for row in range(20):
        grey = PIXELS[row, ..., 0]
        deep = np.rint(grey * (4095 / 255)).astype(np.uint16)
        Image.fromarray(deep if row < 18 else grey).save(folder / f"{row + 1}.png")
        expected[row] = grey[..., None]
    assert np.array_equal(all_images(config(folder)), expected)


def test_the_white_level_ignores_test_rows_and_never_clips_them(folder):
    tested = open_source(config(folder)).test().split.table.index[0]
    for row in range(1, COUNT + 1):
        value = 9000 if row == tested else 1000
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(folder / f"{row}.png")
    with pytest.raises(InputError, match=rf"(?s)white_level=16383.*Row {tested}:.*level of 1,023"):
        all_images(config(folder))
    assert set(all_images(config(folder, white_level=9000)).flat) == {28, 255}
    assert set(all_images(config(folder, white_level=5000)).flat) == {51, 255}


def test_a_pack_stands_for_its_folder_with_any_graph(folder, capsys):
    assert pack(folder, "--workers", "2") == 0 and "40 RGB images" in capsys.readouterr().out
    before = digest(config(folder))
    for image in folder.glob("*.png"):
        image.unlink()
    assert digest(config(folder, "p.h5")) == before
    assert np.array_equal(all_images(config(folder, "p.h5", "Other -> photo")), PIXELS)
    with h5py.File(folder / "p.h5") as file:
        assert np.array_equal(file["images"], PIXELS.transpose(0, 3, 1, 2))
    with pytest.raises(InputError, match=r"Set it to \[6, 10\]"):
        digest(config(folder, "p.h5", image_size=8))
    with pytest.raises(InputError, match=r"Set data\.image_column"):
        digest(config(folder, "p.h5", image_column=None))


def test_rows_that_share_an_image_stay_on_one_side(folder):
    pd.concat([pd.read_csv(folder / "t.csv")] * 3).to_csv(folder / "t.csv", index=False)
    source = open_source(config(folder))
    sides = [set(split.table["photo"]) for split in (*source.training(), source.test().split)]
    assert [len(side) for side in sides] == [29, 5, 6]


def test_a_packed_config_keeps_its_test_rows_apart(folder):
    (folder / "test.csv").write_text("x,photo\n-1,5.png\n-2,9.png\n")
    data = "{table: t.csv, test_table: test.csv, image_column: photo}"
    (folder / "c.yaml").write_text(f"data: {data}\ngraph: [x -> photo]")
    assert main(["data", "pack", str(folder / "c.yaml"), "--out", str(folder / "p.h5")]) == 0
    source = open_source(config(folder, "p.h5"))
    assert sorted(x for split in source.training() for x in split.table["x"]) == [*range(1, 41)]
    table, images = source.test().split
    assert table["x"].tolist() == [-1, -2]
    assert np.array_equal(images.to("cpu").permute(0, 2, 3, 1), PIXELS[[4, 8]])


def test_a_preset_is_packed(digits, tmp_path):
    out = tmp_path / "digits.h5"
    command = ["data", "pack", "morphomnist-vscm", f"data.root={digits}", "--workers", "1"]
    assert main([*command, "--out", str(out)]) == 0
    plain, packed = (
        open_source(load_config("morphomnist-vscm", [f"data.root={root}"])).test().split
        for root in (digits, out)
    )
    assert torch.equal(packed.images.to("cpu"), plain.images)
    pd.testing.assert_frame_equal(packed.table.drop(columns="image"), plain.table)


@pytest.mark.parametrize(("step", "redone"), [("write_shard", 8), ("read_pixels", 0)])
def test_an_interrupted_pack_leaves_no_file_and_resumes(folder, decoded, step, redone):
    calls, real = iter(range(3)), getattr(packing, step)

    def interrupted(*arguments):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return real(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packing, step, interrupted)
        assert pack(folder) != 0
    assert not any(h5py.is_hdf5(path) for path in folder.rglob("*") if path.is_file())
    # A finished shard is not trusted once one of its files has changed.
    shutil.copy(folder / "2.png", folder / "1.png")
    decoded.clear()
    assert pack(folder) == 0 and len(decoded) == 16 + redone
    assert np.array_equal(all_images(config(folder, "p.h5")), PIXELS[[1, *range(1, COUNT)]])
    assert not (folder / ".p.h5.shards").exists()


def test_an_existing_file_is_never_replaced(folder, capsys):
    assert pack(folder) == 0
    content = (folder / "p.h5").read_bytes()
    assert pack(folder) == 0 and pack(folder, "--size", "4x8") == 1
    assert "Choose another --out" in capsys.readouterr().err
    assert (folder / "p.h5").read_bytes() == content


def test_a_version_1_pack_opens_whole():
    settings = config(STORED.parent, STORED.name)
    levels = np.arange(24 * 4 * 6).reshape(24, 4, 6, 1) * 7
    assert np.array_equal(all_images(settings), np.rint(levels * 255 / 4095))
    assert Pack(STORED).tables()["table"]["x"].tolist() == [k / 4 for k in range(24)]


def test_other_files_are_refused(tmp_path):
    path = Path(shutil.copy(STORED, tmp_path))
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 2
    with pytest.raises(InputError, match=r"version 2.*Upgrade"):
        Pack(path)
    with h5py.File(path, "r+") as file:
        file.attrs["version"] = 1
        del file["images"]
        file["images"] = h5py.ExternalLink(shutil.copy(STORED, tmp_path / "other.h5"), "images")
    for content in (path.read_bytes(), STORED.read_bytes()[:-10], b"text"):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a pack"):
            Pack(path)


def test_rows_read_only_what_a_batch_needs(folder, monkeypatch):
    rows = Rows.of({}, *open_source(config(folder)).training()[0])
    read, real = [], Pack.read
    monkeypatch.setattr(Pack, "read", lambda pack, rows: read.extend(rows) or real(pack, rows))
    batch = rows[2:][rows.index[2:] % 2 == 0][torch.tensor([3])]
    assert not read and batch.images.shape == (1, 3, 6, 10)
    assert np.array_equal(
        batch.to("cpu").images.permute(0, 2, 3, 1), PIXELS[batch.index.numpy() - 1]
    )
    assert len(read) == 1


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_pack_survives_pickling_and_forking_and_notices_a_swap(folder):
    assert pack(folder) == 0
    opened, rows = Pack(folder / "p.h5"), np.arange(COUNT)[::-1]
    expected, frozen = PIXELS[rows].transpose(0, 3, 1, 2), pickle.dumps(opened)

    def agrees():
        assert all(np.array_equal(opened.read(rows), expected) for _ in range(200))

    child = multiprocessing.get_context("fork").Process(target=agrees)
    child.start()
    agrees()
    child.join()
    assert child.exitcode == 0 and np.array_equal(pickle.loads(frozen).read(rows), expected)
    Path(shutil.copy(STORED, folder)).replace(folder / "p.h5")
    agrees()
    with pytest.raises(InputError, match="changed while in use"):
        pickle.loads(frozen).read(rows)
