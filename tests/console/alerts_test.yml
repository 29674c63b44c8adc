# For `promtool test rules`. Each alert is quiet until the minute in which it must fire.
rule_files: [../../docs/examples/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="pavo", instance="a"}', values: 1x4 0x20 }
      - { series: 'up{job="other", instance="b"}', values: 0x25 }
    alert_rule_test:
      - { alertname: PavoDown, eval_time: 5m }
      - alertname: PavoDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, job: pavo, severity: critical }
            exp_annotations: { summary: "a cannot be scraped. It is down, or the password is wrong." }

  - interval: 1m
    input_series:
      - { series: 'pavo_ready{instance="a"}', values: 0 0 0 1 1 0x20 }
    alert_rule_test:
      - { alertname: PavoNotReady, eval_time: 9m }
      - alertname: PavoNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a cannot serve current data. GET /readyz says why." }

  - interval: 1m
    input_series:
      - { series: 'pavo_script_busy{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: PavoScriptBusy, eval_time: 5m }
      - alertname: PavoScriptBusy
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "A script holds up all clients of a. Kill it in the console." }

  - interval: 1m
    input_series:
      - { series: 'pavo_volume_read_only{instance="a"}', values: 0x4 1x20 }
    alert_rule_test:
      - { alertname: PavoReadOnly, eval_time: 4m }
      - alertname: PavoReadOnly
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "A write to the device of a has failed. Check the device, then restart." }

  - interval: 1m
    input_series:
      - { series: 'pavo_volume_room_bytes{instance="a"}', values: 1x4 0x20 }
    alert_rule_test:
      - { alertname: PavoVolumeFull, eval_time: 5m }
      - alertname: PavoVolumeFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a refuses writes. Delete keys, drop snapshots, or enlarge the volume." }

  - interval: 1m
    input_series:
      - { series: 'pavo_volume_room_bytes{instance="a"}', values: 10x4 5x20 }
      - { series: 'pavo_volume_taken_bytes{instance="a"}', values: 90x4 95x20 }
      - { series: 'pavo_volume_room_bytes{instance="full"}', values: 0x25 }
      - { series: 'pavo_volume_taken_bytes{instance="full"}', values: 100x25 }
    alert_rule_test:
      - { alertname: PavoVolumeNearlyFull, eval_time: 14m }
      - alertname: PavoVolumeNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a has 5% of its volume left for writes." }

  - interval: 1m
    input_series:
      - { series: 'pavo_damaged_blocks{instance="a"}', values: 0x4 2x20 }
    alert_rule_test:
      - { alertname: PavoVolumeDamaged, eval_time: 4m }
      - alertname: PavoVolumeDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: critical }
            exp_annotations: { summary: "a has damaged blocks. Restore their keys, or repair the volume." }

  - interval: 1m
    input_series:
      - { series: 'pavo_device_read_errors_total{instance="a"}', values: 3x25 }
      - { series: 'pavo_device_checksum_errors_total{instance="a"}', values: 0x4 1x20 }
      - { series: 'pavo_device_resets_total{instance="a"}', values: 0x25 }
    alert_rule_test:
      - { alertname: PavoDeviceErrors, eval_time: 4m }
      - alertname: PavoDeviceErrors
        eval_time: 5m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "The device of a has failed reads, or has been reset." }

  - interval: 1m
    input_series:
      - { series: 'pavo_replication_link_up{instance="a"}', values: 1 0 1 1 1 0x20 }
    alert_rule_test:
      - { alertname: PavoReplicationLinkDown, eval_time: 5m }
      - alertname: PavoReplicationLinkDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a does not follow its primary. Its Storage page says why." }

  - interval: 1m
    input_series:
      - { series: 'pavo_replica_lag_bytes{instance="a", replica="b:6379"}', values: 1000x4 536870912x20 }
    alert_rule_test:
      - { alertname: PavoReplicaFarBehind, eval_time: 9m }
      - alertname: PavoReplicaFarBehind
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, replica: "b:6379", severity: warning }
            exp_annotations: { summary: "b:6379 is 512MiB behind a." }

  - interval: 1m
    input_series:
      - { series: 'pavo_clients{instance="a"}', values: 90x4 95x20 }
      - { series: 'pavo_clients_limit{instance="a"}', values: 100x25 }
    alert_rule_test:
      - { alertname: PavoClientsNearLimit, eval_time: 9m }
      - alertname: PavoClientsNearLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "a is at 95% of maxclients." }

  - interval: 1m
    input_series:
      - { series: 'pavo_tls_certificate_expiry_timestamp_seconds{instance="a"}', values: 1209900x25 }
    alert_rule_test:
      - { alertname: PavoCertificateExpiring, eval_time: 5m }
      - alertname: PavoCertificateExpiring
        eval_time: 6m
        exp_alerts:
          - exp_labels: { instance: a, severity: warning }
            exp_annotations: { summary: "The certificate of a expires within two weeks." }
