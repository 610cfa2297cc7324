# The janitor exports as sda_alert what `sda status`, `sda doctor` and the dashboard show. These rules add how long
# each may last before somebody is told. Each names its section of docs/runbook.md.
groups:
  - name: fega-sda
    rules:
      - alert: SdaJanitorAbsent
        expr: absent(sda_files) or sum(increase(sda_janitor_rounds_total{chore="measure",outcome="done"}[10m])) == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "No janitor is at work, so most other alerts are blind"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaDatabaseOlder
        expr: max by (subject) (sda_alert{name="SdaDatabaseOlder"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "The database is older than the archive, and needs a newer catalog"
          runbook: docs/runbook.md#the-database-is-older-than-the-archive
      - alert: SdaBrokerLostData
        expr: max by (subject) (sda_alert{name="SdaBrokerLostData"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: >-
            The broker has lost its data. Central EGA may have to send again every ingest, cancel, accession, mapping,
            release and deprecate since {{ $value | humanizeTimestamp }}, and its messages for a download service
          runbook: docs/runbook.md#the-broker-has-lost-its-data
      - alert: SdaDependencyDown
        # Without the database the janitor knows nothing, so each daemon's own word counts too.
        expr: >-
          max by (subject) (sda_alert{name="SdaDependencyDown"}) > 0
          or min by (subject) (label_replace(sda_dependency_up, "subject", "$1", "dependency", "(.*)")) == 0
        for: 5m
        labels: {severity: critical, dependency: "{{ $labels.subject }}"}
        annotations:
          summary: "A daemon cannot use the {{ $labels.subject }}"
          runbook: docs/runbook.md#a-daemon-is-not-ready
      - alert: SdaDaemonGone
        expr: max by (subject, level) (sda_alert{name="SdaDaemonGone"}) > 0
        for: 5m
        labels: {severity: '{{ if eq $labels.level "fault" }}critical{{ else }}warning{{ end }}', daemon: "{{ $labels.subject }}"}
        annotations:
          summary: "No {{ $labels.subject }} is running"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaQueueUnconsumed
        expr: max by (subject) (sda_alert{name="SdaQueueUnconsumed"}) > 0
        for: 5m
        labels: {severity: critical, queue: "{{ $labels.subject }}"}
        annotations:
          summary: "Nobody consumes the queue {{ $labels.subject }}"
          runbook: docs/runbook.md#a-daemon-is-down
      - alert: SdaLinkDown
        expr: max by (subject) (sda_alert{name="SdaLinkDown"}) > 0
        for: 10m
        labels: {severity: critical, direction: "{{ $labels.subject }}"}
        annotations:
          summary: "The {{ $labels.subject }} link with Central EGA is down"
          runbook: docs/runbook.md#central-ega-hears-or-sends-nothing
      - alert: SdaNoRoom
        expr: max by (subject, level) (sda_alert{name="SdaNoRoom"}) > 0
        for: 5m
        labels: {severity: '{{ if eq $labels.level "fault" }}critical{{ else }}warning{{ end }}'}
        annotations:
          summary: "No {{ $labels.subject }} takes new copies"
          runbook: docs/runbook.md#there-is-no-room
      - alert: SdaFileUnreadable
        expr: max by (subject) (sda_alert{name="SdaFileUnreadable"}) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} archived files have no good copy, or do not decrypt"
          runbook: docs/runbook.md#a-copy-is-damaged
      - alert: SdaCopyDamaged
        # A copy that has been repaired is well again, but its storage deserves a look.
        expr: max(sda_alert{name="SdaCopyDamaged"}) > 0 or sum(increase(sda_repairs_total[1d])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A storage has damaged or lost a body"
          runbook: docs/runbook.md#a-copy-is-damaged
      - alert: SdaFixityOverdue
        expr: max by (subject) (sda_alert{name="SdaFixityOverdue"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A fixity check has failed, or is long overdue"
          runbook: docs/runbook.md#checks-or-catalogs-are-overdue
      - alert: SdaCatalogOverdue
        expr: max by (subject) (sda_alert{name="SdaCatalogOverdue"}) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "No recent catalog holds the headers, so mapped uploads stay in the inbox"
          runbook: docs/runbook.md#checks-or-catalogs-are-overdue
      - alert: SdaFilesStuck
        expr: max by (subject) (sda_alert{name="SdaFilesStuck"}) > 0
        for: 15m
        labels: {severity: warning, cause: "{{ $labels.subject }}"}
        annotations:
          summary: "{{ $value }} files are stuck: {{ $labels.subject }}"
          runbook: docs/runbook.md#a-file-is-stuck
      - alert: SdaInboxUnreadable
        expr: max by (subject) (sda_alert{name="SdaInboxUnreadable"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} uploads or folders in the inbox cannot be read"
          runbook: docs/runbook.md#a-file-is-stuck
      - alert: SdaBacklog
        expr: max by (subject) (sda_alert{name="SdaBacklog"}) > 0
        for: 15m
        labels: {severity: warning, state: "{{ $labels.subject }}"}
        annotations:
          summary: "A file has been {{ $labels.subject }} for over a day"
          runbook: docs/runbook.md#files-move-slowly
      - alert: SdaOutboxLagging
        expr: max by (subject) (sda_alert{name="SdaOutboxLagging"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A message has waited {{ $value | humanizeDuration }} to be published"
          runbook: docs/runbook.md#messages-are-not-published
      - alert: SdaDeadLetters
        expr: max by (subject) (sda_alert{name="SdaDeadLetters"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "There are {{ $value }} dead letters"
          runbook: docs/runbook.md#there-are-dead-letters
      - alert: SdaNotificationsFailing
        expr: max by (subject) (sda_alert{name="SdaNotificationsFailing"}) > 0
        for: 30m
        labels: {severity: warning, subscriber: "{{ $labels.subject }}"}
        annotations:
          summary: "{{ $labels.subject }} cannot be notified"
          runbook: docs/runbook.md#a-subscriber-hears-nothing
      - alert: SdaSourceFailing
        expr: max by (subject) (sda_alert{name="SdaSourceFailing"}) >= 3
        for: 15m
        labels: {severity: warning, source: "{{ $labels.subject }}"}
        annotations:
          summary: "The source {{ $labels.subject }} keeps failing, or is invalid"
          runbook: docs/runbook.md#a-source-keeps-failing
