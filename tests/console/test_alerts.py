"""The example alerts. test_console_network.py checks that a guest has the metrics that they name."""

import re
import subprocess
from pathlib import Path

from harness.console import ALERTS, PROMTOOL

CASES = Path(__file__).with_name("alerts_test.yml")


def test_each_alert_fires_when_it_should_and_not_before():
    subprocess.run([PROMTOOL, "check", "rules", "--lint-fatal", ALERTS], check=True)
    subprocess.run([PROMTOOL, "test", "rules", CASES], check=True)
    tested = re.findall(r"- alertname: (\w+)", CASES.read_text())
    assert tested == re.findall(r"- alert: (\w+)", ALERTS.read_text())
