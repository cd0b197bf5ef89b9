"""Uses `check()` in every way, and prints `ok`."""

import grace_rs
from kernels import rotate, wait


def outcome(work, **options):
    try:
        with grace_rs.check(**options):
            work()
    except grace_rs.CheckError as error:
        assert f"verdict: {error.verdict}" in str(error)
        return error
    return None


def race():
    rotate(1)  # at: block


def race_and_raise():
    race()
    raise KeyError


def nested():
    rotate()
    assert isinstance(outcome(race), grace_rs.FindingError)


race()
assert outcome(rotate) is None
for _ in range(2):
    error = outcome(race)
    assert isinstance(error, grace_rs.FindingError) and error.verdict == "race"
    [finding] = error.report["findings"]
    functions = [frame["function"] for frame in finding["origin"]["host_stack"]]
    assert functions == ["rotate", "race", "outcome", "<module>"], functions
    assert finding["fix"]["status"] == "verified", finding["fix"]
assert outcome(lambda: rotate(address=8)).verdict == "fault"
assert outcome(rotate) is None and wait() == 0
assert isinstance(outcome(race_and_raise).__cause__, KeyError)
assert outcome(nested).verdict == "race"
assert isinstance(outcome(lambda: rotate(threads=4096)), grace_rs.IncompleteError)
assert outcome(wait).verdict == "incomplete"
assert outcome(wait, require_launch=False) is None
try:
    outcome({}.popitem)
except KeyError:
    print("ok")
