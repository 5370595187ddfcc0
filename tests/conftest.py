import os
from pathlib import Path

import numpy as np
import pytest

import sparsetik as st


@pytest.fixture
def data():
    """The folder of public measured data."""
    if "SPARSETIK_DATA" not in os.environ:
        pytest.skip("SPARSETIK_DATA does not name the folder of real data")
    return Path(os.environ["SPARSETIK_DATA"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def threads():
    """`set_threads`, undone after the test."""
    yield st.set_threads
    st.set_threads(None)
