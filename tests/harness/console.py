"""The console's HTTP port. Like the Redis client, it hides nothing: a refusal is a value."""

import http.client
import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from harness import BUILD
from harness.appliance import Appliance
from harness.waiting import PATIENCE_SECONDS

PROMTOOL = shutil.which("promtool") or BUILD / "tools/promtool"
ALERTS = BUILD.parent / "docs/examples/alerts.yml"


@dataclass(frozen=True)
class Answer:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class Console:
    def __init__(self, appliance: Appliance) -> None:
        host, port = appliance.wait_for(r"^pavo: the console is at http://([\d.]+):(\d+)").groups()
        self.address = (host, int(port))
        self.url = f"http://{host}:{port}"

    def request(self, method: str, path: str, headers: Mapping[str, str] | None = None, **parameters: object) -> Answer:
        body, headers = None, dict(headers or {})
        if parameters and method in ("GET", "DELETE"):
            path += "?" + urlencode(parameters)
        elif parameters:
            body, headers = json.dumps(parameters), {"Content-Type": "application/json", **headers}
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE_SECONDS)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())
        finally:
            connection.close()

    def __call__(self, method: str, path: str, **parameters: Any) -> Any:
        """The JSON of a request that must succeed."""
        answer = self.request(method, path, **parameters)
        assert answer.status == 200, answer.body
        return answer.json

    def metrics(self) -> dict[str, float]:
        """Each sample by its name, with its labels."""
        answer = self.request("GET", "/metrics")
        assert answer.status == 200, answer.body
        samples = (line.rpartition(" ") for line in answer.body.decode().splitlines() if not line.startswith("#"))
        return {name: float(value) for name, _, value in samples}

    def readiness(self) -> tuple[int, str]:
        """The status of /readyz, and the word for its cause."""
        answer = self.request("GET", "/readyz")
        return answer.status, answer.body.decode().strip().partition(":")[0]
