"""Judges: each turns counterfactuals into per-row figures, named as columns of the result table."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_ncf.scm.attributes import AttributeSCM, take
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.images.parents import gap
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values

COMPOSITION_CYCLES = (1, 10)


@dataclass(frozen=True)
class Outcome:
    """Counterfactuals of some rows. With nothing `held`, they are the factual rows themselves."""

    index: Tensor
    random: RowRandom
    factual: Values
    values: Values
    held: tuple[str, ...] = ()
    factual_images: Tensor | None = None
    images: Tensor | None = None

    def __getitem__(self, rows: Tensor | slice) -> "Outcome":
        return Outcome(
            self.index[rows],
            self.random[rows],
            take(self.factual, rows),
            take(self.values, rows),
            self.held,
            None if self.factual_images is None else self.factual_images[rows],
            None if self.images is None else self.images[rows],
        )


class Judge:
    # Costly judges see only the first `evaluation.costly_rows` rows.
    costly = False

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        """Columns named error/<judge>/<variable>, one number per row."""
        raise NotImplementedError


def pixel_error(first: Tensor, second: Tensor) -> Tensor:
    """Mean absolute difference per image, in grey levels."""
    return (first.float() - second.float()).abs().flatten(1).mean(dim=1)


class TrueEquations(Judge):
    """Fix the changed variables and their ancestors at the answer's values, and push the true
    factual noise through the true equations."""

    def __init__(self, truth: AttributeSCM) -> None:
        self._truth = truth

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        if not outcome.held or set(outcome.factual) != set(self._truth.variables):
            return {}
        graph = self._truth.graph
        held = {name: outcome.values[name] for name in graph.with_ancestors(outcome.held)}
        noise = self._truth.abduct(outcome.factual, outcome.random)
        truth = self._truth.predict(outcome.factual, noise, held)
        effects = {effect for name in outcome.held for effect in graph.descendants(name)}
        return {
            f"error/truth/{name}": (outcome.values[name] - truth[name]).abs()
            for name in graph.nodes
            if name in effects and name not in held
        }


class ImageJudge(Judge):
    def __init__(self, node: ImageNode) -> None:
        self.node = node


class PredictorError(ImageJudge):
    """Effectiveness: the gap between the intended parents and the judge's reading of the image.
    For a class it is 1 if the reading is wrong. An angle has a plain error and a wrapped one."""

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        assert outcome.images is not None
        readings, columns = self.node.read(outcome.images), {}
        for parent in self.node.parents:
            read, meant = readings[parent.name], outcome.values[parent.name]
            error = gap(parent, read, meant)
            if parent.periodic:
                columns[f"error/wrapped/{parent.name}"] = error
                error = (read - meant).abs()
            columns[f"error/predictor/{parent.name}"] = error
        return columns


class CompositionError(ImageJudge):
    """Pixel error after repeated null changes, as configured and with no pixel noise kept."""

    costly = True

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        if outcome.held or outcome.images is None:
            return {}
        columns, mechanism = {}, self.node.mechanism
        for temperature in {mechanism.config.pixel_temperature, 0.0}:
            images = outcome.images
            for cycle in range(1, max(COMPOSITION_CYCLES) + 1):
                noise = self.node.abduct(
                    images, outcome.values, outcome.random.fork(f"cycle {cycle}")
                )
                images = mechanism.generate(noise, noise.context, pixel_temperature=temperature)
                if cycle in COMPOSITION_CYCLES:
                    name = f"error/composition/cycles={cycle},tau={temperature:g}"
                    columns[name] = pixel_error(images, outcome.images)
        return columns


class ReversalError(ImageJudge):
    """Pixel error after changing the parents and changing them back."""

    costly = True

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        if not outcome.held or outcome.images is None or outcome.factual_images is None:
            return {}
        noise = self.node.abduct(outcome.images, outcome.values, outcome.random.fork("back"))
        back = self.node.generate(noise, outcome.factual)
        return {"error/reversal/image": pixel_error(back, outcome.factual_images)}


class Features(ImageJudge):
    """The judge network's features [rows, size], from which realism is computed."""

    @torch.no_grad()
    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        assert outcome.images is not None
        return {"features": self.node.judge.features(outcome.images)}
