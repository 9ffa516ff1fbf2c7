import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("CARDIOTRACK_DATA")
    if not folder:
        pytest.skip("needs the public data sets: set CARDIOTRACK_DATA to their folder")
    return Path(folder)
