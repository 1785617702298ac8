import subprocess
import sys
import unittest
from pathlib import Path
from unittest import mock

import numpy as np
import pytest


def test_fails_beyond_repair():
    loss = np.ones(3).tolist()  # beyond
    loss.mean()


def test_passes_with_a_warning():
    np.ones(3).astype("float32")


@pytest.fixture(scope="module")
def table():
    rows = np.ones(3).tolist()  # fixture
    return rows.astype(float).sum()


@pytest.mark.parametrize("attempt", [1, 2])
def test_fails_by_a_shared_fixture(table, attempt):
    assert table == 3


@pytest.fixture(scope="module")
def broken():
    loss = np.ones(3).tolist()  # broken
    loss.mean()


@pytest.mark.parametrize("attempt", [1, 2])
def test_errs_by_a_broken_fixture(broken, attempt):
    pass


@pytest.fixture
def untidy():
    yield
    np.zeros(2).tolist().astype(float).sum()


def test_errs_in_its_teardown(untidy):
    pass


def test_fails_although_it_then_skips():
    np.zeros(4).tolist().astype(float).sum()
    pytest.skip()


def test_fails_in_a_subprocess():
    subprocess.run([sys.executable, Path(__file__).with_name("child.py")], check=True)


def test_passes_while_files_cannot_be_opened(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.scandir", mock.Mock(side_effect=AssertionError))


@pytest.fixture
def opened(monkeypatch):
    monkeypatch.setattr("builtins.open", mock.mock_open())
    return open


def test_passes_and_its_mock_is_its_own(opened):
    opened.assert_not_called()


class Old(unittest.TestCase):
    def test_fails_as_a_unittest(self):
        weights = np.ones(3).tolist()  # unittest
        self.assertEqual(weights.astype(float).sum(), 3)

    def test_passes_with_assert_raises(self):
        with self.assertRaises(AttributeError):
            np.ones(3).tolist().astype(float).sum()

    @unittest.expectedFailure
    def test_xfails_as_a_unittest(self):
        np.ones(3).tolist().astype(float).sum()
