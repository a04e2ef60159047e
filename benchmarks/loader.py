"""Times the loader and the packer against plain ways, and measures memory against the set's size.

    python benchmarks/loader.py [--images 10000] [--pngs FOLDER] [--rows 25000 250000]
                                [--only speed|memory]

Without --pngs, it draws noisy shapes. Both sides read files that the system has cached, and must
give the same pixels. The larger pack takes 3 GB of the temporary folder while it runs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import h5py
import joblib
import numpy as np
import pandas as pd
from PIL import Image

from lightning_ncf.data_modules import shapes
from lightning_ncf.imaging.image_sets import ImageSet, Part
from lightning_ncf.imaging.pack import write_pack
from lightning_ncf.imaging.packing import pack_images

SIDE, BATCH, ROUNDS, TEST_ROWS = 64, 64, 3, 64
ONE_PASS = """
import sys, torch
from lightning_ncf.config.loading import load_config
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.data_modules.sources import open_source
for split in open_source(load_config(sys.argv[1])).training():
    rows = Rows.of({}, *split)
    for batch in torch.randperm(len(rows)).split(64):
        rows[batch].to("cpu")
"""


def drawn(table: pd.DataFrame, side: int) -> list[Image.Image]:
    """With a little noise, as a photograph has: flat colours would decode unusually fast."""
    random = np.random.default_rng(0)
    smooth = (np.asarray(Image.fromarray(each).resize((side, side))) for each in shapes.draw(table))
    return [
        Image.fromarray(each | random.integers(2, size=each.shape, dtype="u1")) for each in smooth
    ]


def write_pngs(folder: Path, count: int, side: int) -> list[str]:
    paths = [str(folder / f"{side}-{row}.png") for row in range(count)]
    for path, image in zip(paths, drawn(shapes.sample(count), side), strict=True):
        image.save(path)
    return paths


def race(title: str, count: int, tasks: dict[str, Callable[[], object]]) -> None:
    """The best of a few interleaved rounds. The first task is the baseline."""
    times: dict[str, list[tuple[float, float]]] = {name: [] for name in tasks}
    for _ in range(ROUNDS):
        for name, task in tasks.items():
            wall, processor = time.perf_counter(), time.process_time()
            task()
            times[name].append((time.perf_counter() - wall, time.process_time() - processor))
    best = {name: np.min(rounds, axis=0) for name, rounds in times.items()}
    print(f"\n| {title} | Images/s | Ratio, wall | Ratio, processor time |\n|---|---|---|---|")
    for name, seconds in best.items():
        wall, processor = next(iter(best.values())) / seconds
        # The workers' processor time is not this process's.
        shown = "" if "workers" in name else f"{processor:.2f}"
        print(f"| {name} | {count / seconds[0]:,.0f} | {wall:.2f} | {shown} |")


def time_packing(paths: list[str], out: Path) -> None:
    table = pd.DataFrame({"photo": paths})
    images, plain = ImageSet({"table": Part("", table, paths)}, "photo"), out.with_name("plain.h5")

    def loop() -> None:
        with h5py.File(plain, "w") as file:
            stored = file.create_dataset("images", (len(paths), 3, SIDE, SIDE), "u1")
            for row, path in enumerate(paths):
                image = Image.open(path).convert("RGB")
                small = image.resize((SIDE, SIDE), Image.Resampling.BILINEAR)
                stored[row] = np.asarray(small).transpose(2, 0, 1)

    def ours(workers: int) -> Callable[[], None]:
        return lambda: pack_images(images, out, (SIDE, SIDE), workers=workers, progress=False)

    cores = joblib.cpu_count()
    race(
        f"Packing {len(paths):,} PNGs of {Image.open(paths[0]).width} px",
        len(paths),
        {
            "Pillow and h5py loop": loop,
            "ours, 1 process": ours(1),
            f"ours, {cores} workers": ours(cores),
        },
    )
    with h5py.File(plain) as theirs, h5py.File(out) as packed:
        assert np.array_equal(theirs["images"], packed["images"])


def time_loading(paths: list[str], pack: Path) -> None:
    import torch
    from torchvision.io import ImageReadMode, decode_image

    from lightning_ncf.data_modules.packed import PackedImages
    from lightning_ncf.data_modules.rows import Rows
    from lightning_ncf.imaging.pack import Pack

    torch.set_num_threads(1)
    values = {name: torch.rand(len(paths)) for name in "abcdefg"}
    rows = Rows(torch.arange(len(paths)), values, PackedImages.of(Pack(pack)))
    batches = torch.randperm(len(paths)).split(BATCH)

    def decoded(batch: torch.Tensor) -> torch.Tensor:
        return torch.stack([decode_image(paths[row], ImageReadMode.RGB) for row in batch.tolist()])

    assert torch.equal(decoded(batches[0]), rows[batches[0]].to("cpu").images)
    tasks = {
        "torchvision's decode_image": lambda: [len(decoded(batch)) for batch in batches],
        "ours, with 7 attributes": lambda: [len(rows[batch].to("cpu")) for batch in batches],
    }
    race(f"Shuffled batches of {BATCH}", len(paths), tasks)


def peak_megabytes(*arguments: str) -> float:
    child = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def measure_memory(folder: Path, counts: list[int], steps: int) -> None:
    table = shapes.sample(1000).assign(photo="drawn")
    pixels = np.stack(drawn(table, SIDE)).transpose(0, 3, 1, 2)
    config, peaks = folder / "config.yaml", []
    config.write_text(f"data: {{table: set.h5, image_column: photo}}\ngraph: {list(shapes.GRAPH)}")
    for count in counts:
        rows = np.arange(count + TEST_ROWS)
        whole = table.iloc[rows % len(table)].reset_index(drop=True)
        write_pack(
            folder / "set.h5",
            {"table": whole[:count], "test_table": whole[count:]},
            pixels.shape[1:],
            np.zeros(len(rows), np.uint16),
            ((part, pixels[part % len(table)]) for part in np.array_split(rows, 1 + count // 1000)),
            digest="",
            signature="",
            image_column="photo",
        )
        train = ["train", str(config), "--out", str(folder / f"run-{count}"), "wandb.mode=disabled"]
        train += [f"trainer.max_steps={steps}", "trainer.progress=false", "trainer.accelerator=cpu"]
        peaks.append(
            (
                peak_megabytes("-m", "lightning_ncf.cli", *train),
                peak_megabytes("-c", ONE_PASS, str(config)),
            )
        )
        (folder / "set.h5").unlink()
    print(f"\n| Images | Their MB | Peak MB, `ncf train` of {steps} steps | Peak MB, one pass |")
    print("|---|---|---|---|")
    for count, pair in zip(counts, peaks, strict=True):
        cells = (
            f"{peak:,.0f} ({peak / least:.2f})" for peak, least in zip(pair, peaks[0], strict=True)
        )
        print(f"| {count:,} | {count * pixels[0].nbytes / 2**20:,.0f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=10_000, help="PNGs to time")
    parser.add_argument("--pngs", type=Path, help="a folder with 64 px PNGs, at any depth")
    parser.add_argument("--rows", type=int, nargs="+", default=[25_000, 250_000])
    parser.add_argument("--steps", type=int, default=30, help="of each stage")
    parser.add_argument("--only", choices=["speed", "memory"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # First, because a child's peak starts from the memory of this process.
        if options.only != "speed":
            measure_memory(folder, options.rows, options.steps)
        if options.only != "memory":
            if options.pngs is None:
                paths = write_pngs(folder, options.images, SIDE)
            else:
                paths = sorted(map(str, options.pngs.rglob("*.png")))[: options.images]
            time_packing(write_pngs(folder, options.images // 5, 224), folder / "large.h5")
            time_packing(paths, folder / "small.h5")
            time_loading(paths, folder / "small.h5")


if __name__ == "__main__":
    main()
