# Spreads keys over three appliances. Start it with `nutcracker -c FILE`, and connect to port 22121.
# A key's place follows from the names on the right, so an appliance can move to another address.
pavo:
  listen: 127.0.0.1:22121
  redis: true
  hash: fnv1a_64
  hash_tag: "{}"
  distribution: ketama
  # Each appliance has the only copy of its keys, so none may be left out of the ring.
  auto_eject_hosts: false
  servers:
    - 127.0.0.1:7001:1 shard1
    - 127.0.0.1:7002:1 shard2
    - 127.0.0.1:7003:1 shard3
