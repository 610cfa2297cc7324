# What each workload needs. Its secrets, mounts and network policy all follow from this, and it gets nothing else.
#   storage: whether it reads or writes each one    key: it holds the private key
#   queue: what KEDA scales it by    management: it uses RabbitMQ's management API
#   document: a top-level value that it reads as a file, and the setting that names the file
#   ports: what it serves beside health and metrics, and the prefix of the settings for that
daemons:
  api:
    management: true
    ports: {api: {number: 8000, settings: SDA_API}}
  finalize:
    queue: accession
  inbox:
    storage: {inbox: read}
  ingest:
    key: true
    queue: ingest
    storage: {inbox: read, archive: write}
  interceptor: {}
  janitor:
    management: true
    storage: {archive: write}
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
    commands: [sda db migrate, sda broker apply, sda storage prepare]
    provisions: true
    management: true
    storage: {inbox: write, archive: write}
  doctor:
    when: test
    commands: [sda doctor]
    management: true
    storage: {inbox: read, archive: read}
  shell:
    commands: [sleep infinity]
    scratch: true  # a writable /tmp
    management: true
    storage: {inbox: read, archive: read}
