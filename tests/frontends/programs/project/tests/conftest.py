import numpy as np
import pytest


@pytest.fixture
def samples():
    return np.zeros((4, 3))  # samples
