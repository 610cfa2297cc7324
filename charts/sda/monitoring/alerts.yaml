# Each alert names its section of docs/runbook.md.
groups:
  - name: fega-sda
    rules:
      - alert: SdaFilesStuck
        expr: max by (cause) (sda_stuck_files{cause!~"backlog|database_older|inbox_unreadable"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} files are stuck: {{ $labels.cause }}"
          runbook: docs/runbook.md#a-file-is-stuck
      - alert: SdaDatabaseOlder
        expr: max(sda_stuck_files{cause="database_older"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database is older than the archive, and needs a newer catalog"
          runbook: docs/runbook.md#the-database-is-older-than-the-archive
      - alert: SdaInboxUnreadable
        expr: max(sda_stuck_files{cause="inbox_unreadable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} uploads or folders in the inbox cannot be read"
          runbook: docs/runbook.md#a-file-is-stuck
      - alert: SdaBrokerLostData
        expr: max(sda_broker_lost_since_seconds) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The broker has lost its data. Central EGA may have to send again every ingest, cancel, accession, mapping,
            release and deprecate since {{ $value | humanizeTimestamp }}, and its messages for a download service
          runbook: docs/runbook.md#the-broker-has-lost-its-data
      - alert: SdaBacklog
        expr: max by (state) (sda_oldest_file_age_seconds{state=~"submitted|archived"}) > 86400
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A file has been {{ $labels.state }} for over a day"
          runbook: docs/runbook.md#files-move-slowly
      - alert: SdaQueueUnconsumed
        expr: max by (queue) (sda_queue_consumers) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Nobody consumes the queue {{ $labels.queue }}"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaDaemonGone
        # The janitor counts the workers, so without it nothing is known of them.
        expr: >-
          (max by (daemon) (max_over_time(sda_workers[1d])) unless max by (daemon) (sda_workers))
          and on () count(sda_workers) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "No {{ $labels.daemon }} is running, though one was within the last day"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaDependencyDown
        expr: min by (dependency) (sda_dependency_up) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A daemon cannot use the {{ $labels.dependency }}"
          runbook: docs/runbook.md#a-daemon-is-not-ready
      - alert: SdaLinkDown
        expr: max by (direction) (sda_link_up) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.direction }} link with Central EGA is down"
          runbook: docs/runbook.md#central-ega-hears-or-sends-nothing
      - alert: SdaOutboxLagging
        expr: max(sda_outbox_lag_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} to be published"
          runbook: docs/runbook.md#messages-are-not-published
      - alert: SdaDeadLetters
        expr: max(sda_dead_letters) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "There are {{ $value }} dead letters"
          runbook: docs/runbook.md#there-are-dead-letters
      - alert: SdaNotificationsFailing
        expr: >-
          sum by (subscriber) (increase(sda_notifications_total{outcome="failed"}[30m])) > 0
          and sum by (subscriber) (increase(sda_notifications_total{outcome="sent"}[30m])) == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.subscriber }} cannot be notified"
          runbook: docs/runbook.md#a-subscriber-hears-nothing
      - alert: SdaJanitorAbsent
        expr: absent(sda_files) or sum(increase(sda_janitor_rounds_total{chore="measure",outcome="done"}[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No janitor is at work, so most other alerts are blind"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaFileUnreadable
        expr: max(sda_archive_files{condition="unreadable"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} archived files have no good copy, or do not decrypt"
          runbook: docs/runbook.md#a-copy-is-damaged
      - alert: SdaCopyDamaged
        expr: max(sda_archive_files{condition="damaged"}) > 0 or sum(increase(sda_repairs_total[1d])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A storage has damaged or lost a body"
          runbook: docs/runbook.md#a-copy-is-damaged
      - alert: SdaFixityOverdue
        expr: max(sda_archive_age_seconds{of="check"}) > 180 * 86400 or max(sda_archive_files{condition="unchecked"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A fixity check has failed, or is long overdue"
          runbook: docs/runbook.md#checks-or-catalogs-are-overdue
      - alert: SdaCatalogOverdue
        expr: >-
          (max(sda_archive_age_seconds{of="catalog"}) or vector(1e9)) > 3 * 86400
          and on () max(sda_files{state="ready"}) > 0
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "No recent catalog holds the headers, so mapped uploads stay in the inbox"
          runbook: docs/runbook.md#checks-or-catalogs-are-overdue
      - alert: SdaSourceFailing
        expr: max by (source) (sda_source_failed_runs) >= 3
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The source {{ $labels.source }} keeps failing, or is invalid"
          runbook: docs/runbook.md#a-source-keeps-failing
