"""A race while the module is imported, which no test is to blame for."""

import grace_rs
import pytest
from kernels import rotate

rotate(1)


def test_expected_race_passes():
    with pytest.raises(grace_rs.FindingError), grace_rs.check():
        rotate(1)
