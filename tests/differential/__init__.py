"""Random commands, sent to Pavo and to redis-server, whose replies must be the same."""
