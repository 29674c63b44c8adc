"""A replica that meets what Pavo lacks says so, skips nothing, and recovers once that is gone."""

import pytest

from harness.console import Console
from harness.waiting import wait_until
from replication.contents import assert_equal
from replication.peers import ask, catch_up, info, program

PAVO, REDIS = 7001, 7002


@pytest.mark.parametrize(("is_in_dump", "what"), [(True, "an array"), (False, "ARSET")])
def test_the_cause_is_named_until_it_is_gone(is_in_dump, what, redis_at, pavo_at):
    primary, replica = redis_at(REDIS, program=program("redis-8")), pavo_at(PAVO)
    ask(replica, "SET", "before", "old")
    with primary.connect() as client:
        client("SET", "before", "new")
        if not is_in_dump:
            ask(replica, "REPLICAOF", *primary.address)
            catch_up(replica, primary)
        assert client.pipeline([["SELECT", 3], ["ARSET", "odd one", 0, "a"], ["SET", "after", 1]]) == ["OK", 1, "OK"]
        ask(replica, "REPLICAOF", *primary.address)
        wait_until(lambda: info(replica, "master_link_unsupported"), "the link to stop")
        [warning] = [each for each in Console(replica)("GET", "/api/stats")["warnings"] if "support" in each["id"]]
        for text in (info(replica, "master_link_error"), replica.wait_for(".*odd one.*")[0], str(warning)):
            assert all(part in text for part in (what, "odd one", "database 3", "on the primary")), text

        # It asks after the key, and spares the primary another dump.
        wait_until(lambda: "calls=2" in client.info().get("cmdstat_type", ""), "two more tries")
        assert info(primary, "sync_full") == 1
        with replica.connect() as reader:
            found = reader.pipeline([["GET", "before"], ["SELECT", 3], ["GET", "after"]])
            assert found == [b"old" if is_in_dump else b"new", "OK", None]
        client("DEL", "odd one")
    catch_up(replica, primary)
    assert_equal(replica, primary)
    assert (info(replica, "master_link_unsupported"), info(replica, "master_link_error")) == (0, None)
