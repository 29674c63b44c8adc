"""Real clients and job queues, unchanged, doing real work."""

import os
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
import redis
import rq
from celery import chord
from redis.cache import CacheConfig

from compat import jobs
from harness.waiting import PATIENCE_SECONDS, wait_until

HERE = Path(__file__).parent


@contextmanager
def worker(url, *arguments):
    environment = {**os.environ, "PYTHONPATH": str(HERE.parent), "PAVO_COMPAT_URL": url, "C_FORCE_ROOT": "1"}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=environment) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(PATIENCE_SECONDS)
            finally:
                process.kill()


@pytest.mark.parametrize("protocol", [2, 3])
def test_redis_py(port, protocol):
    with redis.Redis("127.0.0.1", port, db=2, protocol=protocol, decode_responses=True, socket_timeout=None) as r:
        with r.pipeline(transaction=False) as pipeline:
            for number in range(500):
                pipeline.hset(f"user:{number}", mapping={"name": f"n{number}", "visits": number})
            assert pipeline.execute() == [2] * 500
        assert r.hgetall("user:7") == {"name": "n7", "visits": "7"}
        assert len(set(r.scan_iter("user:1*", count=7))) == 111

        r.set("funds", 10)
        with r.pipeline() as pipeline, pytest.raises(redis.WatchError):
            pipeline.watch("funds")
            r.incr("funds")
            pipeline.multi()
            pipeline.decr("funds", 10).execute()
        assert r.get("funds") == "11"

        with r.lock("door", timeout=600) as lock:
            assert not r.lock("door").acquire(blocking=False)
            assert lock.extend(5)
        assert not r.exists("door")

        r.zadd("scores", {"a": 1.5, "b": -2})
        assert [tuple(pair) for pair in r.zrange("scores", 0, -1, withscores=True)] == [("b", -2.0), ("a", 1.5)]

        with r.pubsub() as subscriber:
            subscriber.psubscribe("news.*")
            assert subscriber.get_message(timeout=PATIENCE_SECONDS)["type"] == "psubscribe"
            assert r.publish("news.today", "hello") == 1
            assert subscriber.get_message(timeout=PATIENCE_SECONDS)["data"] == "hello"
        assert r.info()["db2"]["keys"] == 502
        assert r.client_info()["db"] == 2
        assert r.command()["get"]["arity"] == 2
        assert r.client_info()["lib-name"].startswith("redis-py")


def test_redis_py_caches_on_the_client(port, client):
    def reads():
        return client.info()["cmdstat_hget"].partition(",")[0]

    with redis.Redis("127.0.0.1", port, protocol=3, cache_config=CacheConfig(), socket_timeout=None) as r:
        client("HSET", "user", "name", "old")
        assert r.hget("user", "name") == b"old"
        before = reads()
        assert [r.hget("user", "name") for _ in range(5)] == [b"old"] * 5 and reads() == before
        client("HSET", "user", "name", "new")
        wait_until(lambda: r.hget("user", "name") == b"new", "the change to be heard of")
        client("HPEXPIRE", "user", 300, "FIELDS", 1, "name")
        wait_until(lambda: r.hget("user", "name") is None, "the expiry to be heard of")


def test_rq(port):
    url = f"redis://127.0.0.1:{port}"
    with redis.Redis.from_url(url) as connection:
        queue = rq.Queue(connection=connection)
        with worker(url, "rq.cli", "worker", "--with-scheduler", "--url", url):
            first = queue.enqueue(jobs.divide, 1, 4)
            dependent = queue.enqueue(jobs.divide, 9, 3, depends_on=first)
            delayed = queue.enqueue_in(timedelta(seconds=1), jobs.total, [1, 2])
            failing = queue.enqueue(jobs.divide, 1, 0, retry=rq.Retry(max=1))
            wait_until(lambda: dependent.is_finished and delayed.is_finished and failing.is_failed, "RQ's jobs")
        assert [job.return_value() for job in (first, dependent, delayed)] == [0.25, 3, 3]
        assert queue.failed_job_registry.get_job_ids() == [failing.id]
        assert "ZeroDivisionError" in failing.latest_result().exc_string


def test_celery(port):
    url = f"redis://127.0.0.1:{port}"
    arguments = ["worker", "--pool", "solo", "--without-mingle", "--without-gossip", "--hostname", "worker@test"]
    with jobs.celery_app(url) as app, worker(url, "celery", "--app", "compat.jobs", *arguments):
        parts = [app.signature("divide", (number, 2)) for number in range(20)]
        assert chord(parts, app=app)(app.signature("total")).get(timeout=PATIENCE_SECONDS) == 95
        with pytest.raises(ZeroDivisionError):
            app.send_task("divide", (1, 0), countdown=0.2).get(timeout=PATIENCE_SECONDS)
        assert app.control.ping(timeout=PATIENCE_SECONDS, limit=1) == [{"worker@test": {"ok": "pong"}}]


@pytest.mark.parametrize("library", ["ioredis", "node-redis", "bullmq"])
def test_node(port, library):
    subprocess.run(["node", HERE / "node" / f"{library}.js", str(port)], check=True, timeout=2 * PATIENCE_SECONDS)
