"""3DIdentBOX from folders and archives, and archives that must be refused."""

import io
import shutil
import stat
import tarfile
import zipfile

import numpy as np
import pytest
from PIL import Image

from lightning_ncf.cli import main
from lightning_ncf.config.data import DataConfig
from lightning_ncf.data_modules.ident import ident_splits
from lightning_ncf.errors import InputError

LEVEL = "positions_rotations_hues_causal"
LATENTS = np.random.default_rng(0).uniform(-0.5, 0.5, (60, 10)).astype(np.float32)
ROWS = {"train": 60, "test": 10}


@pytest.fixture
def root(tmp_path):
    """Image k is one colour: red k, and green 1 in the test split."""
    for split, count in ROWS.items():
        folder = tmp_path / "set" / LEVEL / split
        for part in ("samples", "factors"):
            (folder / part / "m1").mkdir(parents=True)
        np.save(folder / "factors/m1/raw_latents.npy", LATENTS[:count])
        for k in range(count):
            image = Image.new("RGBA", (12, 12), (k, split == "test", 7, 255))
            image.save(folder / f"samples/m1/{k:06}.png")
    return tmp_path / "set"


def splits(root, image_size=8, **keys):
    data = DataConfig(
        source="3dident", root=str(root), image_column="image", image_size=image_size, **keys
    )
    return ident_splits(data, progress=False, workers=1)


def check(found, subset=None):
    for split, count in ROWS.items():
        rows = [k for k in range(count) if subset is None or subset[k]]
        table, images = found[split]
        factors = table[["d", "h", "v", "gamma", "alpha", "beta", "b"]]
        assert table.index.tolist() == rows and images.shape == (len(rows), 3, 8, 8)
        assert np.array_equal(factors, LATENTS[rows][:, [0, 1, 2, 5, 3, 6, 9]])
        assert images.to("cpu")[:, :, 3, 3].tolist() == [[k, split == "test", 7] for k in rows]


def shuffled_tar(path, root, pattern="*", mode="w"):
    files = sorted(file for file in root.glob(f"*/{pattern}/**/*") if file.is_file())
    with tarfile.open(path, mode) as archive:
        for k in np.random.default_rng(0).permutation(len(files)):
            archive.add(files[k], f"./{files[k].relative_to(root)}")
    return path


def test_every_layout_gives_the_same_rows(root, tmp_path):
    (tmp_path / "two").mkdir()
    for split in ROWS:
        shuffled_tar(tmp_path / "two" / f"{split}.tar", root, split)
    archives = [
        shuffled_tar(tmp_path / "all.tar.gz", root, mode="w:gz"),
        shutil.make_archive(tmp_path / "all", "zip", root / LEVEL),
    ]
    for source in (root, root / LEVEL, tmp_path / "two", *archives):
        check(splits(source))


def test_strong_is_cut_from_one_folder_and_cutting_again_changes_nothing(root, tmp_path, capsys):
    near = [all(abs(r[a] - r[b]) < 0.5 for a, b in ((0, 1), (5, 3), (6, 2))) for r in LATENTS]
    assert 0 < sum(near) < len(near)
    check(splits(root, subset="strong"), near)
    out = tmp_path / "strong.h5"
    command = ["data", "3dident", str(root), "--subset", "strong", "--size", "8"]
    assert main([*command, "--out", str(out)]) == 0
    assert f"train: {sum(near)} sound images" in capsys.readouterr().out
    check(splits(out), near)
    check(splits(out, subset="strong"), near)


def test_a_missing_image_is_named_and_shifts_no_other(root, tmp_path, capsys):
    (root / LEVEL / "train/samples/m1/000004.png").unlink()
    (root / LEVEL / "test/samples/m1/000009.png").write_text("no image")
    for source in (root, shuffled_tar(tmp_path / "all.tar", root)):
        assert main(["data", "3dident", str(source)]) == 1
        message = capsys.readouterr().err
        assert "2 images cannot be used" in message
        assert f"Row 4: '{LEVEL}/train/samples/m1/000004.png' is missing" in message
        assert f"Row 9: '{LEVEL}/test/samples/m1/000009.png' is damaged" in message


def test_what_is_not_the_layout_is_refused(root, tmp_path):
    whole = shuffled_tar(tmp_path / "all.tar.gz", root, mode="w:gz")
    whole.write_bytes(whole.read_bytes()[:-900])
    with pytest.raises(InputError, match="not a whole tar or zip"):
        splits(whole)
    with pytest.raises(InputError, match="holds no 3DIdentBOX rows"):
        splits(root / LEVEL / "train")
    latents = root / LEVEL / "train/factors/m1/raw_latents.npy"
    np.save(latents, LATENTS[:50])
    with pytest.raises(InputError, match="60 images for 50 rows"):
        splits(root)
    np.save(latents, LATENTS.astype(object))
    with pytest.raises(InputError, match="not an array with 10 factors"):
        splits(root)


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("../out.png", None),
        ("a/../../out.png", None),
        ("/out.png", None),
        ("..\\out.png", None),
        ("C:/out.png", None),
        ("a/link.png", "../../out.png"),
        ("a/link.png", "/out.png"),
    ],
)
def test_an_entry_that_points_outside_is_refused(root, tmp_path, name, link):
    tar, zipped = shuffled_tar(tmp_path / "all.tar", root), tmp_path / "all.zip"
    entry, zip_entry = tarfile.TarInfo(name), zipfile.ZipInfo(name)
    if link:
        entry.type, entry.linkname = tarfile.SYMTYPE, link
        zip_entry.external_attr = stat.S_IFLNK << 16
    with tarfile.open(tar, "a") as archive:
        archive.addfile(entry, io.BytesIO())
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr(zip_entry, link or "")
    for path in (tar, zipped):
        with pytest.raises(InputError, match=r"out\.png' points outside"):
            splits(path)


def test_the_renders_match_their_description(real_data):
    strong = splits(real_data / "3dident/weak", subset="strong")
    assert [len(split.table) for split in strong.values()] == [814, 160]
    # The full-size sample shows the first rows of Weak.
    large = splits(real_data / "3dident/fullsize-sample.tar")["train"].images.to("cpu").float()
    small = splits(real_data / "3dident/weak")["train"].images[:8].to("cpu").float()
    assert (large - small).abs().mean() < 2 < (large - small.roll(1, 0)).abs().mean()
