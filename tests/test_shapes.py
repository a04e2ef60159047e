"""From a folder of images to counterfactuals, on shapes whose truth is known."""

import copy

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import lightning_ncf as ncf
from lightning_ncf.cli import main
from lightning_ncf.data_modules import shapes


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    shapes.draw_folder(folder, 3000)
    config = {"data": {"table": "shapes.csv", "image_column": "photo"}, "graph": list(shapes.GRAPH)}
    (folder / "shapes.yaml").write_text(yaml.safe_dump(config))
    quiet = ["trainer.progress=false", "wandb.mode=disabled", "evaluation.max_rows=60"]
    ncf.train(folder / "shapes.yaml", folder / "run", ["trainer.max_steps=1500", *quiet])
    return folder / "run"


@pytest.fixture(scope="module")
def model(run):
    return ncf.load(run)


@pytest.fixture(scope="module")
def rows():
    table = shapes.sample(200, seed=1)
    return table.assign(photo=list(shapes.draw(table)))


def other_size(rows):
    return {"size": np.where(rows["size"] < 5, rows["size"] + 2, rows["size"] - 2)}


def other_shape(rows):
    return {"shape": np.where(rows["shape"] == "disc", "square", "disc")}


def other_brightness(rows):
    return {"brightness": np.where(rows["brightness"] < 170, 205, 135)}


def measure(images):
    """Each shape's centre, area and brightness, from its pixels alone."""
    red = images[..., 0].astype(float) - shapes.GROUND[0]
    inside = red > red.max(axis=(1, 2), keepdims=True) / 2
    level = np.array([np.median(each[mask]) for each, mask in zip(red, inside, strict=True)])
    cover = np.where(red > 10, red / level[:, None, None], 0).clip(0, 1)
    area = cover.sum(axis=(1, 2))
    x = cover.sum(axis=1) @ np.arange(shapes.WIDTH) / area
    y = cover.sum(axis=2) @ np.arange(shapes.HEIGHT) / area
    return pd.DataFrame({"x": x, "y": y, "radius": np.sqrt(area / np.pi), "level": level})


@pytest.mark.parametrize("change", [other_size, other_shape, other_brightness])
def test_the_change_is_drawn_and_the_position_stays(model, rows, change):
    answer = model.counterfactual(rows, change(rows))
    answered = (answer.status != "infeasible").to_numpy()
    images, truth = answer.images[answered], shapes.draw(answer.values[answered])
    errors = (measure(images) - measure(truth)).abs().mean()
    off, idle = (
        np.abs(each.astype(int) - truth).mean() for each in (images, shapes.draw(rows[answered]))
    )
    assert answered.mean() > 0.95
    assert errors["x"] < 0.25 and errors["y"] < 0.25
    assert errors["radius"] < 0.15 and errors["level"] < 3
    assert off < idle / 2
    assert (answer.verdict["took_change"][answered] == "yes").mean() > 0.8


@pytest.mark.parametrize("change", [other_size, other_shape, other_brightness])
def test_the_verdict_flags_a_generator_that_ignores_the_change(model, rows, change):
    deaf = copy.deepcopy(model)
    deaf.image.generate = lambda noise, values: deaf.image.mechanism.generate(noise, noise.context)
    verdict = deaf.counterfactual(rows, change(rows), "do").verdict
    assert (verdict["took_change"] == "no").mean() > 0.9
    assert not (verdict["took_change"] == "yes").any()


def test_the_verdict_names_what_else_moved(model, rows):
    careless = copy.deepcopy(model)

    def dim_too(noise, values):
        return model.image.generate(noise, values | {"brightness": values["brightness"] - 25})

    careless.image.generate = dim_too
    for asked, least, most in ((careless, 0.9, 1), (model, 0, 0.2)):
        moved = asked.counterfactual(rows, other_shape(rows)).verdict["also_moved"]
        assert least <= moved.str.contains("brightness").mean() <= most


def test_a_null_change_returns_the_image_and_earns_no_yes(model, rows):
    answer = model.counterfactual(rows, {"size": rows["size"]})
    assert not answer.differences.any()
    assert set(answer.verdict["took_change"]) == {"unclear"}
    assert answer.verdict["natural"].all() and not answer.verdict["also_moved"].any()


def test_abductions_disagree_more_about_a_larger_change(model, rows):
    small, large = (
        model.counterfactual(rows[:40], {"size": ncf.shifted(step)}, "do").verdict["disagreement"]
        for step in (0.05, 1.5)
    )
    assert 0 < small.mean() < large.mean()


def test_the_command_writes_images_differences_and_a_gallery(run, model, rows, tmp_path):
    asked = rows[:3].assign(photo=["a.png", "b.png", "c.png"], wanted=[4.0, 6.0, 40.0])
    for name, pixels in zip(asked["photo"], rows["photo"], strict=False):
        Image.fromarray(pixels).save(tmp_path / name)
    asked.to_csv(tmp_path / "rows.csv", index=False)
    out = tmp_path / "out"
    files = ["--rows", str(tmp_path / "rows.csv"), "--out", str(out)]
    assert main(["query", str(run), "--change", "size=@wanted", *files]) == 0

    answers = pd.read_csv(out / "answers.csv")
    assert answers["natural"].tolist() == [True, True, False]
    assert answers[["photo", "took_change"]].isna().sum(axis=1).tolist() == [0, 0, 2]
    expected = model.counterfactual(rows[:2], {"size": [4.0, 6.0]})
    for row in range(2):
        assert np.array_equal(Image.open(out / answers["photo"][row]), expected.images[row])
        difference = np.asarray(Image.open(out / "differences" / f"{row + 1:06}.png"))
        assert np.array_equal(
            (difference != 255).any(axis=-1), expected.differences[row].any(axis=-1)
        )
    assert (out / "gallery.html").read_text(encoding="utf-8").count("<img") == 7


def test_no_rows_give_an_empty_answer(model, rows, tmp_path):
    answer = model.counterfactual(rows[:0], {"size": 5})
    answer.gallery(tmp_path / "gallery.html")
    assert answer.images.shape == answer.differences.shape == (0, shapes.HEIGHT, shapes.WIDTH, 3)
    assert "took_change" in answer.to_frame()
