"""Angles, sprites, detail, the verdict's grades and Muon, each against a known answer."""

import pytest
import torch

from lightning_ncf.config.images import ImageModelConfig
from lightning_ncf.metrics.verdict import GRADES, assess
from lightning_ncf.scm.images.architecture import Architecture
from lightning_ncf.scm.images.detail import enlarged, still_in_place
from lightning_ncf.scm.images.parents import from_context, gap, to_context
from lightning_ncf.scm.images.sprites import Sprites
from lightning_ncf.scm.variables import Variable
from lightning_ncf.training.muon import MuonAdamW, orthogonalised

ANGLE = Variable(name="turn", type="bounded", domain=(0, 360), periodic=True)
SIZE = Variable(name="size", mean=5, std=2)
KIND = Variable(name="kind", type="categorical", levels=("a", "b", "c"))


def numbers(*values):
    return torch.tensor(values, dtype=torch.float64)


def test_a_context_gives_its_parents_back_and_joins_an_angles_ends():
    values = {"turn": numbers(1, 200, 359), "size": numbers(3, 5, 9), "kind": numbers(2, 0, 1)}
    parents = [ANGLE, SIZE, KIND]
    found = from_context(parents, to_context(parents, values))
    torch.testing.assert_close(found, values, atol=1e-3, rtol=0)
    first, last = to_context([ANGLE], {"turn": numbers(0, 360)})
    torch.testing.assert_close(first, last)
    assert gap(ANGLE, numbers(1, 10, 90), numbers(359, 30, 271)).tolist() == [2, 20, 179]


def square(left, level=200.0, side=24):
    image = torch.full((1, 1, side, side), 20.0)
    image[..., 8:14, left : left + 6] = level
    return image


def test_detail_stays_under_a_change_of_brightness_but_not_where_an_object_left():
    assert (still_in_place(square(2), square(2)) == 1).all()
    assert still_in_place(square(2), square(2, 170.0)).min() > 0.95
    moved = still_in_place(square(2), square(16))[0, 0]
    assert moved[8:14, 2].max() < 0.01 and (moved[20:] == 1).all()


def test_enlarging_a_null_change_returns_the_original_and_a_move_leaves_no_ghost():
    original = square(2).repeat_interleave(3, 2).repeat_interleave(3, 3)
    original += torch.randint(9, original.shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(enlarged(original, square(2), square(2)), original)
    moved = enlarged(original, square(2), square(16))[0, 0]
    assert moved[:, :36].max() < 35 and moved[27:39, 51:63].min() > 190
    torch.testing.assert_close(moved[66:], original[0, 0, 66:])


@torch.no_grad()
def test_moving_a_sprites_frame_shifts_its_picture():
    torch.manual_seed(0)
    architecture = Architecture.of(ImageModelConfig(sprites=1), (3, 32, 32))
    sprites, ground = Sprites(architecture, 2), torch.zeros(1, 3, 32, 32)
    inputs = (torch.randn(1, architecture.levels[-1].width), torch.randn(1, 32), torch.randn(1, 2))
    before = sprites(ground, *inputs)
    sprites.frames.bias[1] += 3 / sprites.reach
    assert before.max() > 20
    torch.testing.assert_close(sprites(ground, *inputs), before.roll(3, 3), atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("parent", "error", "asked", "read", "grade", "drifted"),
    [
        (SIZE, 0.1, (3, 5), (3, 5.1), "yes", False),
        (SIZE, 0.1, (3, 5), (3, 4.3), "partly", False),
        (SIZE, 0.1, (3, 5), (3, 3.1), "no", False),
        (SIZE, 0.1, (3, 3.15), (3, 3.15), "unclear", False),
        (SIZE, 0.1, (3, 3.15), (3, 6), "no", False),
        (SIZE, 0.1, (3, 3), (3, 3.5), "unclear", True),
        (SIZE, 0.01, (3, 3), (3, 3.05), "unclear", False),
        # The judge misreads the factual image just as much.
        (SIZE, 0.1, (3, 3), (3.5, 3.5), "unclear", False),
        (ANGLE, 5, (180, 359), (180, 2), "yes", False),
        (KIND, 0.01, (0, 2), (0, 2), "yes", False),
        (KIND, 0.01, (0, 2), (0, 1), "no", False),
        (KIND, 0.4, (0, 2), (0, 2), "unclear", False),
    ],
)
def test_grades(parent, error, asked, read, grade, drifted):
    reading = assess(parent, [error, error], numbers(*asked).split(1), numbers(*read).split(1))
    assert (GRADES[reading.grade], bool(reading.drifted)) == (grade, drifted)


@pytest.mark.parametrize("shape", [(12, 40), (40, 12)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(middle, middle.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < middle.diag().min() <= middle.diag().max() < 1.25


def test_muon_solves_least_squares_and_leaves_vectors_to_adamw():
    torch.manual_seed(0)
    layer, truth, inputs = torch.nn.Linear(10, 10), torch.nn.Linear(10, 10), torch.randn(99, 10)
    optimiser = MuonAdamW(layer.parameters(), 0.05, weight_decay=0)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 300)
    for _ in range(300):
        optimiser.zero_grad()
        (layer(inputs) - truth(inputs).detach()).square().mean().backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(layer.state_dict(), truth.state_dict(), atol=1e-3, rtol=0)
    assert "momentum" in optimiser.state[layer.weight] and "exp_avg" in optimiser.state[layer.bias]
