"""Redis's own cluster tests. A unit passes if exactly the tests in compat/expected-failures.txt fail."""

import pytest

from cluster.redis_suite import run_unit, units
from compat.redis_suite import expected_failures
from replication.peers import program


@pytest.mark.soak
@pytest.mark.parametrize("unit", units())
def test_unit(tmp_path, unit):
    program("redis-8")
    outcome, expected = run_unit(tmp_path, unit), expected_failures(unit)
    print(f"{unit}: {outcome.passed} passed, {len(outcome.failed)} failed")
    assert [report for name, report in outcome.failed if name not in expected] == []
    assert {name for name, always in expected.items() if always} <= {name for name, _ in outcome.failed}
    assert outcome.passed or outcome.failed, outcome.output
    assert not [
        log
        for log in tmp_path.glob("tests/**/tmp/**/*")
        if log.name in ("log.txt", "stdout") and "panicked" in log.read_text()
    ]
