"""Queries on images as users have them."""

import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import lightning_ncf as ncf
from lightning_ncf.api.model import Model
from lightning_ncf.api.row_images import read_row_images
from lightning_ncf.config.loading import checked
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.errors import InputError
from lightning_ncf.training.building import build_model


def untrained(folder, images, **data):
    """A model of these images, the table that names them, and its training rows."""
    table = pd.DataFrame({"x": np.linspace(0, 1, len(images))}, index=range(1, len(images) + 1))
    table["photo"] = [str(folder / f"{row}.png") for row in table.index]
    for path, pixels in zip(table["photo"], images, strict=True):
        Image.fromarray(pixels).save(path)
    table.to_csv(folder / "t.csv", index=False)
    data |= {"table": str(folder / "t.csv"), "image_column": "photo"}
    config = checked({"graph": ["x -> photo"], "data": data}, "the test")
    model, rows, _ = build_model(Model, config, *open_source(config).training())
    return model, table, rows.to("cpu")


def test_a_saved_model_reads_a_query_as_training_did(tmp_path):
    random = np.random.default_rng(0)
    scans = [random.integers(0, 4096, (20 + k, 300), np.uint16) for k in range(30)]
    model, table, rows = untrained(tmp_path, scans, image_size=[9, 14])
    model.save(tmp_path)
    model = ncf.load(tmp_path)
    assert model.white_level == 4095
    asked = table.loc[rows.index.tolist()]
    arrays = [scans[row - 1] for row in asked.index]
    windows = asked["photo"].str.replace("/", "\\")
    for cells in (asked["photo"], windows, arrays, asked["photo"].map(Image.open)):
        found = read_row_images(model, asked.assign(photo=cells))
        assert np.array_equal(found.pixels, rows.images)
        for original, scan in zip(found.originals, arrays, strict=True):
            assert np.abs(original[..., 0] - scan / 4095 * 255).max() <= 0.501
    with pytest.raises(InputError, match="reaches 8,191, above the white level of 4,095"):
        read_row_images(model, pd.DataFrame({"photo": [np.full((9, 14), 8191, np.uint16)]}))


def test_a_query_names_all_its_bad_images(tmp_path):
    model, table, _ = untrained(tmp_path, np.zeros((30, 5, 7, 3), np.uint8))
    grey = np.full((5, 7), 9, np.uint8)
    found = read_row_images(model, pd.DataFrame({"photo": [grey, Image.fromarray(grey)]}))
    assert found.pixels.shape == (2, 3, 5, 7) and (found.pixels == 9).all()
    cells = [table["photo"][1], "gone.png", None, grey.T, grey / 9, np.zeros((50, 7), np.uint8)]
    rows = pd.DataFrame({"x": 0.5, "photo": cells}, index=list("abcdef"))
    with pytest.raises(InputError) as error:
        model.counterfactual(rows, {"x": 0.6})
    assert re.findall(r"Row '(\w)'", str(error.value)) == list("bcdef")
    assert "is 50 px high and 7 px wide, but the model's are 5 px high" in str(error.value)
