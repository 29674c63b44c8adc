"""Clients that write down what they ask of a cluster and what they are told, for Porcupine to judge."""

import json
import random
import subprocess
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness.client import Client, Error, Word

KEYS = [f"register:{number}" for number in range(12)]
REPLY_SECONDS = 3
# These say that the command has not run.
REFUSALS = ("MOVED", "CLUSTERDOWN", "LOADING", "READONLY", "NOREPLICAS Not enough good")


class History:
    """Each write is a `SET ... GET` of a value of its own, and so shows which write came before it."""

    def __init__(self, ports: Sequence[int], clients: int) -> None:
        self.operations: dict[str, list[dict[str, object]]] = {key: [] for key in KEYS}
        self.answered = dict.fromkeys(KEYS, 0)
        self.reads = True
        self._ports, self._is_over = ports, False
        self._threads = [threading.Thread(target=self._run, args=(it,), daemon=True) for it in range(clients)]
        for thread in self._threads:
            thread.start()

    def _ask(self, client: Client, key: str, value: str) -> object:
        command: list[Word] = ["SET", key, value, "GET"] if value else ["GET", key]
        operation: dict[str, object] = {"Wrote": value, "Read": None, "Start": time.monotonic_ns()}
        reply = Error("no reply")
        with suppress(OSError):
            reply = client(*command)
        if not isinstance(reply, Error):
            self.operations[key].append({**operation, "Read": (reply or b"").decode(), "End": time.monotonic_ns()})
            self.answered[key] += bool(value)
        elif value and not reply.text.startswith(REFUSALS):
            self.operations[key].append(operation)
        return reply

    def _run(self, number: int) -> None:
        chance, key, count = random.Random(number), KEYS[number % len(KEYS)], 0
        port = self._ports[0]
        while not self._is_over:
            reply: object = None
            with suppress(OSError), Client(("127.0.0.1", port)) as client:
                client.socket.settimeout(REPLY_SECONDS)
                while not self._is_over and not isinstance(reply, Error):
                    count += 1
                    reply = self._ask(client, key, "" if self.reads and chance.random() < 0.4 else f"{number}.{count}")
                    time.sleep(chance.random() / 10)
            is_moved = isinstance(reply, Error) and reply.code == "MOVED"
            port = (
                int(reply.text.rpartition(":")[2])
                if isinstance(reply, Error) and is_moved
                else chance.choice(self._ports)
            )
            time.sleep(0 if is_moved else 0.2)

    def close(self) -> None:
        self._is_over = True
        for thread in self._threads:
            thread.join()

    def verdicts(self, checker: Path) -> set[str]:
        inputs = map(json.dumps, self.operations.values())
        return {subprocess.check_output([checker], input=text, text=True).strip() for text in inputs}
