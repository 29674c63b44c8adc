"""Redis's own tests. A unit passes if exactly the tests in expected-failures.txt fail, and all the others ran."""

import pytest

from compat.redis_suite import OF_COMMANDS, UNITS, expected_failures, run_unit
from harness.appliance import Appliance
from harness.namespace import GUEST_ADDRESS, PREFIX, TAP

# Each sends thousands of commands one at a time, or mostly waits.
FOR_SOAK = ("dump", "geo", "hyperloglog", "latency-monitor", "lazyfree", "protocol", "scan", "sort")


@pytest.mark.parametrize("unit", [pytest.param(u, marks=[pytest.mark.soak] if u in FOR_SOAK else []) for u in UNITS])
def test_unit(boot, namespace, unit):
    # A unit may leave settings changed, so each has a server of its own. The tests send one command at a time, so
    # flushing each would take most of their time.
    settings = ("appendfsync=no", "protected-mode=no", f"ip={GUEST_ADDRESS}/{PREFIX}")
    # Some tests count on the order in which several connections sent their commands. Only a tap and one core keep it.
    boot("--tap", TAP, *(word for setting in settings for word in ("--set", setting)), launcher=namespace.enter)
    outcome = run_unit((GUEST_ADDRESS, 6379), unit, launcher=namespace.enter, staggered=Appliance.default_cpus > 1)
    expected = expected_failures(unit)
    print(f"{unit}: {outcome.passed} passed")
    assert [report for name, report in outcome.failed if name not in expected] == []
    assert {name for name, always in expected.items() if always} <= {name for name, _ in outcome.failed}
    assert outcome.passed + len(outcome.failed) == UNITS[unit], outcome.output


def test_few_failures_are_expected():
    failures = sum(len(expected_failures(unit)) for unit in OF_COMMANDS)
    assert failures <= sum(OF_COMMANDS.values()) // 100
