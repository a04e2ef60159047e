"""`ncf data`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_ncf.cli.loading import importing
from lightning_ncf.cli.parsing import Commands, command
from lightning_ncf.errors import InputError

if TYPE_CHECKING:
    from lightning_ncf.config.data import DataConfig

_IDENT_SIDE = 64


def register(commands: Commands) -> None:
    data = commands.add_parser("data", help="Make a data set.").add_subparsers(required=True)
    digits = command(data, "morphomnist", _morphomnist, "Draw MorphoMNIST from plain MNIST.")
    digits.add_argument("--out", type=Path, required=True, help="the folder to write")
    digits.add_argument(
        "--mnist", type=Path, help="MNIST's folder; default: download it through torchvision"
    )
    digits.add_argument(
        "--values",
        type=Path,
        help="a CSV of thickness and intensity, or a folder of <split>-morpho.csv; default: sample",
    )
    digits.add_argument("--split", action="append", choices=["train", "t10k"], help="default: both")
    digits.add_argument("--seed", type=int, default=0)
    digits.add_argument("--workers", type=int, help="default: all cores")

    summary = "Pack images and their table into one HDF5 file. The same command again resumes."
    pack = command(data, "pack", _pack, summary, "data.root=digits")
    pack.add_argument(
        "source", help="a config, a preset, a table, or a 3DIdentBOX folder or archive"
    )
    pack.add_argument("--out", type=Path, required=True, help="the .h5 file to write")
    pack.add_argument("--image-column", help="a table's column of image paths")

    ident = command(data, "3dident", _ident, "Check 3DIdentBOX, cut Strong out of it, or pack it.")
    ident.add_argument("source", help="a folder or an archive in the published layout")
    ident.add_argument("--subset", choices=["all", "strong"], default="all", help="default: all")
    ident.add_argument("--out", type=Path, help="the .h5 file to write; default: only check")
    ident.add_argument("--cache", help="where the check keeps its pack; as data.cache")
    for parser in (pack, ident):
        parser.add_argument(
            "--size",
            type=_size,
            metavar="SIDE|HEIGHTxWIDTH",
            help=f"resize the images; default: {_IDENT_SIDE} for 3DIdentBOX, else keep their size",
        )
        parser.add_argument("--workers", type=int, help="default: all cores")


def _size(text: str) -> int | list[int]:
    return [int(side) for side in text.split("x")] if "x" in text else int(text)


def _pack(options: Namespace) -> None:
    from lightning_ncf.config.loading import load_config, parse_overrides, preset_names

    source = Path(options.source)
    if source.suffix in (".yaml", ".yml") or options.source in preset_names():
        data = load_config(options.source, options.overrides).data.model_dump()
    elif options.image_column is not None:
        data = {"table": str(source.resolve())}
    elif source.is_dir() or source.suffix in (".tar", ".gz", ".tgz", ".zip"):
        data = _ident_keys(source)
    else:
        raise InputError(
            f"{source} is not a config, a preset, or a 3DIdentBOX folder or archive. "
            "For a table, name its column of image paths with --image-column."
        )
    data |= parse_overrides(options.overrides).get("data", {})
    _export(_settings(data, image_column=options.image_column, image_size=options.size), options)


def _ident(options: Namespace) -> None:
    with importing():
        from lightning_ncf.data_modules.ident import EDGES, ident_splits

    keys = _ident_keys(Path(options.source))
    data = _settings(keys, subset=options.subset, image_size=options.size, cache=options.cache)
    if options.out is not None:
        _export(data, options)
        data = data.model_copy(update={"root": str(options.out)})
    for name, (table, _) in ident_splits(data, workers=options.workers).items():
        links = ", ".join(f"{a} -> {b} {table[a].corr(table[b]):.2f}" for a, b in EDGES)
        print(f"{name}: {len(table):,} sound images; correlations {links}")


def _ident_keys(root: Path) -> dict[str, Any]:
    keys = {"source": "3dident", "image_column": "image", "image_size": _IDENT_SIDE}
    return keys | {"root": str(root.resolve())}


def _settings(data: dict[str, Any], **options: Any) -> "DataConfig":
    from lightning_ncf.config.data import DataConfig

    given = {key: value for key, value in options.items() if value is not None}
    return DataConfig.parse(data | given, "the data settings")


def _export(data: "DataConfig", options: Namespace) -> None:
    with importing():
        from lightning_ncf.data_modules.exporting import export_pack

    count, channels, height, width = export_pack(data, options.out, options.workers).shape
    kind, key = "grey" if channels == 1 else "RGB", "table" if data.source == "table" else "root"
    print(
        f"{options.out} holds {count:,} {kind} images of {height} × {width} px. "
        f"Train on it with data.{key}={options.out}"
    )


def _morphomnist(options: Namespace) -> None:
    from lightning_ncf.data_modules.morphomnist.files import SPLITS
    from lightning_ncf.data_modules.morphomnist.generate import generate

    splits = options.split or SPLITS
    generate(options.out, options.mnist, options.values, options.seed, splits, options.workers)
    print(f"Wrote {' and '.join(splits)} to {options.out}.")
