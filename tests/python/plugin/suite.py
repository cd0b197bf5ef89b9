"""Tests for pytest to run. The ending of each name says what `pytest --grace` makes of it."""

import os
import subprocess
import sys
import threading
import unittest

import pytest
from kernels import rotate, wait


def test_clean_passes():
    assert (rotate(), wait()) == (0, 0)


def test_race_fails():
    rotate(1)  # at: test


def test_same_race_again_fails():
    rotate(1)


def test_no_launch_passes():
    assert os.environ["PYTEST_CURRENT_TEST"].endswith("(call)")


def test_race_and_wrong_result_fails():
    rotate(1)
    raise AssertionError("its own message")


def test_fault_fails():
    rotate(address=8)
    wait()


def test_after_a_fault_passes():
    assert (rotate(), wait()) == (0, 0)


def test_hang_fails():
    rotate(spins=1)


def test_after_a_hang_passes():
    assert (rotate(), wait()) == (0, 0)


def test_refused_launch_is_incomplete():
    assert rotate(threads=4096) != 0


def test_race_and_skip_fails():
    rotate(1)
    pytest.skip()


@pytest.mark.xfail(strict=True)
def test_known_race_xfails():
    rotate(1)


@pytest.mark.parametrize("distance", [0, 1], ids=["passes", "fails"])
def test_parameter(distance):
    rotate(distance)


@pytest.fixture
def racy_setup():
    rotate(1)


def test_fixture_errs(racy_setup):
    pass


def test_thread_fails():
    thread = threading.Thread(target=rotate, args=(1,))
    thread.start()
    thread.join()


def test_child_process_fails():
    code = "import kernels; kernels.rotate(1)"
    subprocess.run([sys.executable, "-c", code], cwd=os.path.dirname(__file__), check=True)


class Classic(unittest.TestCase):
    def test_first_fails(self):
        rotate(1)

    def test_second_passes(self):
        self.assertEqual((rotate(), wait()), (0, 0))
