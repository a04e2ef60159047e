"""The deep SCM: the attributes' mechanisms and, if the graph has one, the image's."""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from lightning_ncf.config.schema import Config
from lightning_ncf.graph import as_graph
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.images.architecture import Shape
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.noise import ImageNoise
from lightning_ncf.scm.images.parents import from_context, layout_of, to_context, widths_of
from lightning_ncf.scm.images.predictor import Predictor
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values, Variable

# Images decoded at once on a CPU: more would leave the cache, and fewer would idle in Python.
_CPU_PIXELS, _GPU_PIXELS = 100_000, 2_000_000


def derive_seed(seed: int, purpose: str, *counters: int) -> int:
    entropy = [seed, zlib.crc32(purpose.encode()), *counters]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0])


@contextmanager
def seeded(seed: int, purpose: str, device: torch.device | None = None) -> Iterator[None]:
    """Seed the CPU and `device` for one purpose, and leave the caller's random state as it was."""
    gpus = [device.index] if device is not None and device.type == "cuda" else []
    # Forking a GPU starts CUDA, which fills `default_generators`.
    with torch.random.fork_rng(devices=gpus):
        for generator in (
            torch.default_generator,
            *(torch.cuda.default_generators[i] for i in gpus),
        ):
            generator.manual_seed(derive_seed(seed, purpose))
        yield


class ImageNode(nn.Module):
    """The image's mechanism, the guide that steers it, and the judge, which never does."""

    def __init__(self, config: Config, parents: list[Variable], shape: Shape) -> None:
        super().__init__()
        self.name = str(config.data.image_column)
        self.parents, self.shape = parents, shape
        layout = layout_of(parents)
        with seeded(config.seed, "image"):
            self.mechanism = ImageMechanism(config.image, shape, sum(widths_of(layout)))
        with seeded(config.seed, "judge"):
            self.judge = Predictor(config.judge, shape, layout)
        with seeded(config.seed, "guide"):
            has_guide = config.stages.guide.steps > 0
            self.guide = Predictor(config.guide, shape, layout) if has_guide else None

    def context(self, values: Values) -> Tensor:
        return to_context(self.parents, values)

    def chunks(self, images: Tensor) -> list[slice]:
        pixels = _CPU_PIXELS if images.device.type == "cpu" else _GPU_PIXELS
        size = max(1, pixels // (self.shape[1] * self.shape[2]))
        return [slice(start, start + size) for start in range(0, len(images), size)]

    def abduct(self, images: Tensor, values: Values, random: RowRandom) -> ImageNoise:
        return self.mechanism.abduct(images, self.context(values), random)

    def generate(self, noise: ImageNoise, values: Values) -> Tensor:
        return self.mechanism.generate(noise, self.context(values), self.guide)

    @torch.no_grad()
    def read(self, images: Tensor) -> Values:
        """What the judge sees in the images, in each parent's own units."""
        device = self.judge.error_record.device
        readings = [self.judge(images[chunk].to(device)) for chunk in self.chunks(images)]
        nothing = torch.empty(0, self.mechanism.context_size, device=device)
        return from_context(self.parents, torch.cat([nothing, *readings]))


class DeepSCM(nn.Module):
    def __init__(
        self, config: Config, variables: Mapping[str, Variable], image_shape: Shape | None = None
    ) -> None:
        super().__init__()
        self.config = config
        self.graph = as_graph(config.graph)
        # A digest of the rows that it was fitted on; see `data_modules.rows.fingerprint`.
        self.fitted_on = ""
        # The value in a 16-bit image file that becomes 255.
        self.white_level = 65535
        # The steps that each stage took, and the last figures of training and evaluation.
        self.steps: dict[str, int] = {}
        self.figures: dict[str, float] = {}
        # On held-out real images; see `metrics.verdict.judge_errors`.
        self.judge_errors: dict[str, list[float]] = {}
        image = config.data.image_column
        attributes = self.graph.without(image)
        with seeded(config.seed, "attributes"):
            self.scm = AttributeSCM.untrained(attributes, variables, config.mechanisms)
        self.image: ImageNode | None = None
        if image is not None and image_shape is not None:
            parents = [variables[name] for name in self.graph.parents(image)]
            self.image = ImageNode(config, parents, image_shape)

    @property
    def variables(self) -> dict[str, Variable]:
        return self.scm.variables

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
