# Prometheus alerts for Pavo. Name this file under rule_files, and scrape as docs/console.md shows, with the job `pavo`.
groups:
  - name: pavo
    rules:
      - alert: PavoDown
        expr: up{job="pavo"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped. It is down, or the password is wrong."

      - alert: PavoNotReady
        # Long enough for a short full sync, or a primary's restart.
        expr: pavo_ready == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot serve current data. GET /readyz says why."

      - alert: PavoScriptBusy
        expr: pavo_script_busy == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "A script holds up all clients of {{ $labels.instance }}. Kill it in the console."

      - alert: PavoReadOnly
        expr: pavo_volume_read_only == 1
        labels: { severity: critical }
        annotations:
          summary: "A write to the device of {{ $labels.instance }} has failed. Check the device, then restart."

      - alert: PavoVolumeFull
        expr: pavo_volume_room_bytes == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} refuses writes. Delete keys, drop snapshots, or enlarge the volume."

      - alert: PavoVolumeNearlyFull
        expr: 0 < pavo_volume_room_bytes / (pavo_volume_room_bytes + pavo_volume_taken_bytes) < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its volume left for writes."

      - alert: PavoVolumeDamaged
        expr: pavo_damaged_blocks > 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} has damaged blocks. Restore their keys, or repair the volume."

      - alert: PavoDeviceErrors
        expr: >
          increase(pavo_device_read_errors_total[15m]) + increase(pavo_device_checksum_errors_total[15m])
          + increase(pavo_device_resets_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "The device of {{ $labels.instance }} has failed reads, or has been reset."

      - alert: PavoReplicationLinkDown
        expr: pavo_replication_link_up == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not follow its primary. Its Storage page says why."

      - alert: PavoReplicaFarBehind
        # A quarter of the default replica-max-lag, at which a replica is dropped.
        expr: pavo_replica_lag_bytes > 256 * 1024 * 1024
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.replica }} is {{ $value | humanize1024 }}B behind {{ $labels.instance }}."

      - alert: PavoClientsNearLimit
        expr: pavo_clients / pavo_clients_limit > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} is at {{ $value | humanizePercentage }} of maxclients."

      - alert: PavoCertificateExpiring
        expr: pavo_tls_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: { severity: warning }
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within two weeks."
