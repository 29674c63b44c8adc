# After `make dist`: docker compose --file packaging/compose.yaml up --detach
name: pavo

services:
  pavo:
    build:
      context: ../build
      dockerfile: ../packaging/Containerfile
    command: ["--size", "16G", "--memory", "1G"]
    ports:
      - 127.0.0.1:6379:6379
      - 127.0.0.1:8080:8080
    volumes:
      - data:/var/lib/pavo
      # Settings of your own, which the container's user must be able to read:
      # - ./pavo.conf:/etc/pavo/pavo.conf:ro
    # Without these two, QEMU emulates. The number is the group of the host's /dev/kvm.
    # devices: [/dev/kvm]
    # group_add: ["104"]
    healthcheck:
      test: ["CMD", "curl", "--fail", "--silent", "--max-time", "10", "http://127.0.0.1:8080/healthz"]
      start_period: 1m
    restart: unless-stopped
    # pavo gives the guest two minutes to close its store.
    stop_grace_period: 150s
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

volumes:
  data:
