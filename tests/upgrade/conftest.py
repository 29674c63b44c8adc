"""Real Redis says what the commands should have left, in a network of the test's own."""

from replication.conftest import private_network, redis_at, start

__all__ = ["private_network", "redis_at", "start"]
