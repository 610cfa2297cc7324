# What each workload needs. Its secrets, mounts and network policy all follow from this, and it gets nothing else.
#   storage: whether it reads or writes each one that the node has    storageWithBackup: and these, if it has a backup
#   key: it holds the private key    scratch: it has a writable /tmp
#   queue: what KEDA scales it by    management: it uses RabbitMQ's management API
#   provisions: it has every daemon's passwords and Central EGA's address
#   document: a top-level value that it reads as a file, the setting that names the file, and whether it sees changes
#   ports: what it serves beside health and metrics, the prefix of the settings for that, and the value that enables it
daemons:
  api:
    readyAt: /live  # it has most to show while a server is away
    management: true
    ports: {api: {number: 8000, settings: SDA_API}}
  collector:
    storage: {inbox: write}
    document: {value: sources, setting: SDA_SOURCES_FILE, reread: true}
  finalize:
    queue: accession
    storage: {backup: write}
    storageWithBackup: {archive: read}
  inbox:
    storage: {inbox: write}
    ports:
      sftp: {number: 2222, settings: SDA_SFTP, if: sftp}
      s3: {number: 9000, settings: SDA_S3_INBOX, if: s3Inbox}
  ingest:
    key: true
    queue: ingest
    storage: {inbox: read, archive: write}
  interceptor: {}
  janitor:
    management: true
    scratch: true
    storage: {archive: write, backup: write, catalog: write}
  mapper:
    storage: {inbox: write, archive: read}
  notify:
    document: {value: subscribers, setting: SDA_NOTIFY_SUBSCRIBERS_FILE}
  verify:
    key: true
    queue: archived
    storage: {archive: read}

# These log in as the owner, and run their commands one after the other. `when` is the Helm hook, if it is one.
tools:
  install:
    when: pre-install,pre-upgrade
    # The broker comes first. If it refuses the node's prefix or vhost, the running pods still have their database.
    commands: [sda broker apply, sda db migrate, sda storage prepare]
    provisions: true
    management: true
    storage: {inbox: write, archive: write, backup: write, catalog: write}
  doctor:
    when: test
    commands: [sda doctor]
    management: true
    storage: {inbox: read, archive: read, backup: read, catalog: read}
  shell:
    commands: [timeout infinity sleep infinity]  # as a container's first process, sleep alone would ignore SIGTERM
    provisions: true
    scratch: true
    management: true
    storage: {inbox: read, archive: read, backup: read, catalog: write}
