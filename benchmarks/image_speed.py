"""Times the default image models against the paper's architectures, side by side in one run.

    python benchmarks/image_speed.py [--device cuda] [--compile] [--threads 1]

Both sides run on the same code, at the same precision and batch size. Every path is also checked:
its training loss must be finite and agree with eager float32, and a null change must return the
image. Weights and images are random, which does not affect the speed.
"""

import argparse
import platform
import statistics
import time
from collections.abc import Callable

import torch

from lightning_ncf.config.images import ImageModelConfig, PredictorConfig
from lightning_ncf.config.loading import load_config
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.predictor import Predictor
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.training.trainers import has_bfloat16

SHAPE, LAYOUT, CONTEXT_SIZE = (1, 28, 28), (0, 0, 10), 12
ROUNDS = 5
# Compiled code draws other latents from the same seed.
LOSS_TOLERANCE = 0.1

PAPER_PRESETS = {"hvae": "morphomnist-hscm-paper", "vae": "morphomnist-vscm-paper"}

Task = Callable[[], object]


def build(
    config: ImageModelConfig, rows: int, device: torch.device
) -> tuple[ImageMechanism, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    images = torch.randint(256, (rows, *SHAPE), dtype=torch.uint8, device=device)
    context = torch.randn(rows, CONTEXT_SIZE, device=device)
    return ImageMechanism(config, SHAPE, CONTEXT_SIZE).to(device), images, context


def training_step(
    config: ImageModelConfig, rows: int, device: torch.device, bfloat16: bool, compiled: bool
) -> Task:
    mechanism, images, context = build(config, rows, device)
    optimiser = torch.optim.AdamW(mechanism.parameters(), 1e-4, fused=True)
    torch.manual_seed(1)
    with torch.no_grad():
        reference = mechanism.loss(images, context).loss.item()
    if compiled:
        mechanism.compile()

    def step() -> torch.Tensor:
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            loss = mechanism.loss(images, context).loss
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(mechanism.parameters(), 1.0, foreach=True)
        optimiser.step()
        return loss

    torch.manual_seed(1)
    found = step().item()
    if not abs(found / reference - 1) < LOSS_TOLERANCE:
        raise SystemExit(f"The loss is {found}, but {reference} in eager float32.")
    return step


def query(config: ImageModelConfig, rows: int, device: torch.device, guided: bool) -> Task:
    mechanism, images, context = build(config, rows, device)
    guide = Predictor(PredictorConfig(architecture="plain"), SHAPE, LAYOUT).to(device).eval()
    random = RowRandom.of(torch.arange(rows), seed=0)
    noise = mechanism.abduct(images, context, random)
    if not torch.equal(mechanism.generate(noise, context, guide, pixel_temperature=1), images):
        raise SystemExit("A null change did not return the image.")
    return lambda: mechanism.generate(
        mechanism.abduct(images, context, random), -context, guide if guided else None
    )


def compare(title: str, paper: Task, default: Task, rows: int, device: torch.device) -> None:
    """Alternates the two, so that other load on the machine falls on both alike."""

    def rate(task: Task) -> float:
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < 0.4:
            task()
            calls += 1
            if device.type == "cuda":
                torch.cuda.synchronize(device)
        return calls * rows / (time.perf_counter() - start)

    paper(), default()
    rates = [(rate(paper), rate(default)) for _ in range(ROUNDS)]
    slow, fast = (statistics.median(column) for column in zip(*rates, strict=True))
    ratio = statistics.median(ours / theirs for theirs, ours in rates)
    print(f"| {title} | {slow:,.0f} | {fast:,.0f} | {ratio:.1f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--compile", action="store_true", help="also time torch.compile (slow)")
    parser.add_argument("--kind", choices=PAPER_PRESETS, help="time only this kind of model")
    arguments = parser.parse_args()
    device, rows = arguments.device, arguments.batch_size
    if device.type == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no CUDA device; leave out --device to run on the CPU")
    torch.set_num_threads(arguments.threads)

    paths = {"float32": (False, False)}
    if has_bfloat16(device.type):
        paths["bfloat16"] = (True, False)
    if arguments.compile:
        paths["compiled"] = (has_bfloat16(device.type), True)
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else platform.machine()
    print(f"{hardware}, {arguments.threads} thread(s), batch {rows}, torch {torch.__version__}\n")
    print("| Images per second | Paper | Default | Ratio |\n|---|---|---|---|")
    for kind in [arguments.kind] if arguments.kind else PAPER_PRESETS:
        paper = load_config(PAPER_PRESETS[kind]).image
        default = ImageModelConfig(kind=kind)
        for name, path in paths.items():
            steps = (training_step(config, rows, device, *path) for config in (paper, default))
            compare(f"{kind}, training, {name}", *steps, rows, device)
        baseline = query(paper, rows, device, guided=False)
        for name, guided in {"counterfactuals": False, "corrected counterfactuals": True}.items():
            compare(f"{kind}, {name}", baseline, query(default, rows, device, guided), rows, device)


if __name__ == "__main__":
    main()
