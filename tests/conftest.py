import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; tests that ask for it skip without NCF_DATA."""
    folder = os.environ.get("NCF_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NCF_DATA does not name a folder of real data")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def chain_table():
    """x -> y -> z, linear and Gaussian: y = x + 0.3·u and z = 2·y + 0.5·u."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    y = x + 0.3 * rng.normal(size=len(x))
    return pd.DataFrame({"x": x, "y": y, "z": 2 * y + 0.5 * rng.normal(size=len(x))})


@pytest.fixture(scope="session")
def chain(chain_table):
    return ncf.fit(chain_table, ["x -> y -> z"], verbose=False)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """A small MorphoMNIST folder, with the plain digits that it was drawn from in `mnist`."""
    from lightning_ncf.data_modules.idx import write_idx
    from lightning_ncf.data_modules.morphomnist.generate import generate
    from lightning_ncf.data_modules.morphomnist.sources import load_bundled_digits

    root = tmp_path_factory.mktemp("digits")
    (root / "mnist").mkdir()
    images, labels = load_bundled_digits()
    order = np.random.default_rng(0).permutation(len(images))
    for split, rows in (("train", order[:1200]), ("t10k", order[-101:])):
        write_idx(images[rows], root / "mnist" / f"{split}-images-idx3-ubyte.gz")
        write_idx(labels[rows].astype(np.uint8), root / "mnist" / f"{split}-labels-idx1-ubyte.gz")
    generate(root, root / "mnist", workers=1)
    return root


@pytest.fixture(scope="session")
def digit_run(digits, tmp_path_factory):
    """A short run of the VAE preset: enough for its images to take a change of intensity."""
    run = tmp_path_factory.mktemp("runs") / "digits"
    settings = [f"data.root={digits}", f"data.mnist={digits / 'mnist'}", "trainer.progress=false"]
    settings += ["trainer.max_steps=200", "evaluation.every=100", "evaluation.costly_rows=40"]
    ncf.train("morphomnist-vscm", run, settings)
    return run


def pytest_collection_modifyitems(items):
    """The slowest files start first, so that no worker is left alone with one at the end."""
    slowest = ("test_shapes.py", "test_docs.py", "test_jobs.py")
    items.sort(key=lambda item: item.path.name not in slowest)
    items.sort(key=lambda item: item.path.name != slowest[0])
