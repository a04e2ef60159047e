import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from lightning_ncf.data_modules.idx import write_idx
from lightning_ncf.data_modules.morphomnist import generate as generating
from lightning_ncf.data_modules.morphomnist.files import read_split, write_split
from lightning_ncf.data_modules.morphomnist.generate import (
    generate,
    generate_demo,
    sample_attributes,
)
from lightning_ncf.data_modules.morphomnist.morphology import draw_all
from lightning_ncf.errors import InputError

DIGITS = np.zeros((3, 28, 28), np.uint8)
DIGITS[0, 5:23, 12:15] = DIGITS[1, 12:14, 5:23] = DIGITS[2, 8:20, 8:12] = 255
LABELS = np.array([1, 7, 4], np.uint8)
VALUES = "index,thickness,intensity\n0,2,100\n1,3,150\n2,4.5,200\n"


def write_mnist(folder, suffix=".gz"):
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        write_idx(DIGITS, folder / f"{split}-images-idx3-ubyte{suffix}")
        write_idx(LABELS, folder / f"{split}-labels-idx1-ubyte{suffix}")
    return folder


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def mnist(tmp_path):
    return write_mnist(tmp_path / "mnist")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_attributes_follow_the_equations():
    table = sample_attributes(20_000, np.random.default_rng(0))
    noise = (special.logit((table.intensity - 64) / 191) - 2 * table.thickness + 5) / 0.5
    assert stats.kstest(table.thickness, stats.gamma(10, loc=0.5, scale=0.2).cdf).pvalue > 0.01
    assert stats.kstest(noise, stats.norm.cdf).pvalue > 0.01


def test_files_hold_the_digits_at_the_listed_values(mnist, out):
    generate(out, mnist)
    images, table = read_split(out, "train")
    assert len(contents(out)) == 6
    assert (out / "t10k-morpho.csv").read_text().startswith("index,thickness,intensity\n0,")
    np.testing.assert_array_equal(table.digit, LABELS)
    np.testing.assert_array_equal(images, draw_all(DIGITS, table.thickness, table.intensity))


def test_bytes_depend_on_the_seed_alone(mnist, tmp_path):
    generate(tmp_path / "both", mnist)
    generate(tmp_path / "apart", mnist, splits=["t10k"])
    generate(tmp_path / "apart", mnist, splits=["train"])
    generate(tmp_path / "other", mnist, seed=1)
    both = contents(tmp_path / "both")
    assert both == contents(tmp_path / "apart") != contents(tmp_path / "other")
    assert both["train-morpho.csv"] != both["t10k-morpho.csv"]


@pytest.mark.parametrize("values", ["", "t10k-morpho.csv"])
@pytest.mark.parametrize(
    "text", [VALUES, "index;Thickness;Intensity\n2;4,5;200\n0;2;100\n1;3;150\n"]
)
def test_given_values_are_drawn(mnist, out, tmp_path, values, text):
    (tmp_path / "t10k-morpho.csv").write_text(text)
    generate(out, mnist, tmp_path / values, splits=["t10k"])
    images, _ = read_split(out, "t10k")
    np.testing.assert_array_equal(images, draw_all(DIGITS, [2, 3, 4.5], [100, 150, 200]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (VALUES + "3,2,100\n", "4 rows.*3 images"),
        (VALUES.replace("150", ""), "row 2: intensity is empty"),
        (VALUES.replace("150", "bright"), "row 2: intensity is 'bright'"),
        (VALUES.replace("4.5", "-1"), "row 3: thickness is -1"),
        (VALUES.replace("intensity", "slant"), "no column 'intensity'"),
    ],
)
def test_bad_values_stop_before_any_drawing(mnist, out, tmp_path, monkeypatch, text, cause):
    monkeypatch.delattr(generating, "draw_all")
    (tmp_path / "train-morpho.csv").write_text(VALUES)
    (tmp_path / "t10k-morpho.csv").write_text(text)
    with pytest.raises(InputError, match=f"t10k-morpho.csv.*{cause}"):
        generate(out, mnist, tmp_path)
    assert not out.exists()


def test_bad_requests_are_refused(mnist, out, tmp_path):
    table = tmp_path / "values.csv"
    table.write_text(VALUES)
    for arguments, cause in [
        ({"values": table}, "only one split"),
        ({"splits": ["test"]}, "t10k"),
        ({"seed": -1}, "seed"),
        ({"mnist": tmp_path / "absent"}, "absent.*missing"),
        ({"out": table}, "Cannot write"),
    ]:
        with pytest.raises(InputError, match=cause):
            generate(**{"out": out, "mnist": mnist, **arguments})


def test_nothing_is_overwritten(mnist, out):
    generate(out, mnist, splits=["t10k"])
    before = contents(out)
    with pytest.raises(InputError, match="already exists"):
        generate(out, mnist, seed=1)
    with pytest.raises(InputError, match="already exists"):
        write_split(out, "t10k", *read_split(out, "t10k"))
    assert contents(out) == before


def test_damaged_split_is_explained(mnist, out):
    with pytest.raises(InputError, match=r"train-images.*causal-gen.*ncf data morphomnist"):
        read_split(out, "train")
    generate(out, mnist)
    write_idx(LABELS[:2], out / "train-labels-idx1-ubyte.gz")
    with pytest.raises(InputError, match=r"2 labels.*3 images"):
        read_split(out, "train")
    write_idx(LABELS, out / "train-images-idx3-ubyte.gz")
    with pytest.raises(InputError, match="not uint8 images"):
        read_split(out, "train")
    (out / "t10k-morpho.csv").write_text(VALUES.removesuffix("2,4.5,200\n"))
    with pytest.raises(InputError, match=r"2 rows.*3 images"):
        read_split(out, "t10k")


def test_mnist_is_downloaded_when_no_folder_is_named(out, monkeypatch):
    def download(root, download):
        write_mnist(Path(root, "MNIST", "raw"), suffix="")

    monkeypatch.setitem(sys.modules, "torchvision.datasets", SimpleNamespace(MNIST=download))
    generate(out)
    np.testing.assert_array_equal(read_split(out, "t10k")[1].digit, LABELS)


def test_failed_download_says_what_to_do(out, monkeypatch):
    def fail(root, download):
        raise RuntimeError("no route")

    monkeypatch.setitem(sys.modules, "torchvision.datasets", SimpleNamespace(MNIST=fail))
    with pytest.raises(InputError, match=r"no route.*name a folder"):
        generate(out)


def test_demo_keeps_source_digits_apart(out, monkeypatch):
    monkeypatch.setattr(generating, "draw_all", lambda digits, *_: digits)
    generate_demo(out, copies=2)
    (train, train_table), (test, test_table) = (read_split(out, s) for s in ("train", "t10k"))
    assert (len(train), len(test)) == (8000, 1000)
    np.testing.assert_array_equal(train[::2], train[1::2])
    assert len({image.tobytes() for image in (*train, *test)}) == 5000
    assert pd.concat([train_table, test_table]).thickness.is_unique
    assert test_table.digit.nunique() == train_table.digit[-400:].nunique() == 10
    ink = test.sum(axis=(1, 2))
    assert ink[test_table.digit == 1].mean() < 0.6 * ink[test_table.digit == 0].mean()
