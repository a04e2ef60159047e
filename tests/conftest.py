import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets; tests that ask for it skip without NCF_DATA."""
    folder = os.environ.get("NCF_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("NCF_DATA does not name a folder of real data")
    return Path(folder).resolve()
