"""Usage: client.py PORT. Writes and reads through redis-py's cluster client, until its input ends.

It prints a line for each round, repeats a command that fails, and ends on a wrong value.
"""

import itertools
import select
import sys
import time
from collections.abc import Callable
from functools import partial

from redis.cluster import RedisCluster
from redis.exceptions import RedisClusterException, RedisError

KEYS = [f"python:{number}" for number in range(100)]


def insist(command: Callable[[], object]) -> object:
    while True:
        try:
            return command()
        except (RedisError, RedisClusterException):
            time.sleep(0.1)


def main(port: str) -> None:
    cluster = RedisCluster("127.0.0.1", int(port), decode_responses=True)
    for round in itertools.count():
        for key in KEYS:
            assert not round or insist(partial(cluster.get, key)) == f"{key} {round - 1}", key
            insist(partial(cluster.set, key, f"{key} {round}"))
        print("round", round, flush=True)
        if select.select([sys.stdin], [], [], 0.2)[0]:
            return


if __name__ == "__main__":
    main(sys.argv[1])
