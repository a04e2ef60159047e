"""What each command does with its parsed options."""

from argparse import Namespace


def train(options: Namespace) -> None:
    from lightning_ncf.api.training import train

    train(options.config, options.out, options.overrides, options.stage)


def evaluate(options: Namespace) -> None:
    from lightning_ncf.api.evaluation import evaluate

    evaluate(options.model, options.out, options.overrides)


def query(options: Namespace) -> None:
    from lightning_ncf.cli.query import answer_file

    answer_file(options.model, options.rows, options.change, options.out, options.overrides)


def morphomnist(options: Namespace) -> None:
    from lightning_ncf.data_modules.morphomnist.files import SPLITS
    from lightning_ncf.data_modules.morphomnist.generate import generate

    splits = options.split or SPLITS
    generate(options.out, options.mnist, options.values, options.seed, splits, options.workers)
    print(f"Wrote {' and '.join(splits)} to {options.out}.")


def demo(options: Namespace) -> None:
    from lightning_ncf.api.training import train
    from lightning_ncf.config.loading import load_config
    from lightning_ncf.data_modules.morphomnist.generate import generate_demo
    from lightning_ncf.training.run_folder import RunFolder

    root = options.out / "data"
    overrides = [f"data.root={root}", *options.overrides]
    RunFolder(options.out).check(load_config("demo", overrides))
    if not root.is_dir() or not any(root.iterdir()):
        print("Drawing 13,000 digits.")
        generate_demo(root)
    train("demo", options.out, overrides)
