"""Sequences that Redis or other stores got wrong, with the right replies. Each names its report."""

import json
import time
from pathlib import Path

import pytest

from harness.client import Error

CASES = json.loads((Path(__file__).parent / "cases.json").read_text())


def plain(reply):
    match reply:
        case bytes():
            return reply.decode()
        case list():
            return [plain(item) for item in reply]
        case Error():
            return {"error": reply.code}
    return reply


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(client, case):
    for step in case["steps"]:
        if "sleep_ms" in step:
            time.sleep(step["sleep_ms"] / 1000)
            continue
        order = sorted if step.get("unordered") else lambda reply: reply
        assert order(plain(client(*step["send"]))) == order(step["expect"]), step["send"]
