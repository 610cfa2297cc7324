# What is commented out and marked "required" has no default. docs/reference/chart.md says what each Secret holds.

image:
  # repository: registry.example.org/fega-sda   # required
  tag: ""  # by default the chart's appVersion
  digest: ""  # instead of the tag
  pullPolicy: IfNotPresent
  pullSecrets: []

logins:
  # secret: sda-logins   # required: the keys NAME-database and NAME-broker, for `owner` and each daemon
  prefix: sda_  # of the daemons' login names. Nodes that share a server each need their own
  download: false  # whether it also has download-database, the password for NeIC's download service

keys:
  # secret: sda-keys   # required
  files: [archive.key]  # the Secret's keys that hold private keys
  passphrase: passphrase  # the Secret's key that holds their passphrase, or "" if they have none

database:
  # host: postgres.example.org   # required
  port: 5432
  name: sda
  owner: sda  # owns the database, and has CREATEROLE
  tls:
    enabled: true
    # caSecret: NAME       # with the key ca.crt. Without it, the image's authorities are trusted
    # clientSecret: NAME   # with tls.crt and tls.key. {login} in it stands for `owner` or the daemon's name
  peers: []  # where it is, for the network policies. Empty allows its port on any address

broker:
  # host: rabbitmq.example.org   # required
  port: 5671
  managementPort: 15671
  vhost: sda
  owner: sda  # an administrator
  tls:  # as for the database
    enabled: true
  peers: []

standalone:  # a node without Central EGA: see docs/operator/standalone.md
  enabled: false
  automatic: false  # whether every upload is ingested and gets an ID by itself
  idPrefix: File-  # of the IDs that the node makes up

central:
  # secret: sda-central   # required unless standalone: the key url, with Central EGA's AMQP URI as RabbitMQ is to use it
  queue: to_fega
  exchange: localega

storage: {}
  # inbox and archive are required. For backup and catalog, see docs/preservation.md. Each has either a claim or s3.
  # inbox:
  #   claim: sda-inbox   # an existing ReadWriteMany claim
  #   subPath: ""        # an existing folder in it
  # archive:
  #   s3:
  #     endpoint: https://s3.example.org
  #     bucket: archive   # or BUCKET/PREFIX
  #     region: us-east-1
  #     writeSecret: NAME   # with the keys access-key and secret-key
  #     readSecret: NAME    # the same for a login that can only read
  #     tls: {}             # caSecret and clientSecret, as for the database
  #     peers: []
  #   maxGB: 500000   # for an archive or a backup: the most that the node's copies there may add up to
  # archive-2:        # and so on, and backup-2 and so on
  #   claim: old-archive
  #   readOnly: true  # the node writes nothing there, and a bucket needs no writeSecret

sftp:  # uploads by SFTP. The inbox must be a claim
  enabled: false
  # address: inbox.example.org   # as HOST or HOST:PORT, which the dashboard shows to uploaders
  # secret: sda-sftp   # required if enabled: the keys host-key and directory-password
  # directory:         # required if enabled: Central EGA's user directory. The dashboard uses it too, even without SFTP
  #   url: https://HOST/username/{user}
  #   user: NAME
  #   tls: {}          # caSecret and clientSecret, as for the database
  #   peers: []

s3Inbox:  # uploads by `sda upload`, sda-cli and other S3 clients. The inbox may be a claim or a bucket
  enabled: false
  # url: https://s3-inbox.example.org   # required if enabled: where uploaders reach the Service `s3`
  # tlsSecret: NAME   # with tls.crt and tls.key. Required unless that Service is a ClusterIP behind your own proxy

oidc:  # uploaders' login by OpenID Connect
  enabled: false
  name: Life Science Login
  # issuer: https://login.example.org/oidc   # required if enabled
  # clientId: NAME         # required if enabled. Its redirect URI is the dashboard's /oidc/login
  # secret: sda-oidc       # required if enabled: the key client-secret
  # deviceClientId: NAME   # a public client for the device flow, if it is another one
  # tls: {}                # caSecret and clientSecret, as for the database
  # peers: []

# Every daemon has these, unless it has its own under `daemons`.
defaults:
  enabled: true
  replicas: 1
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 512Mi}  # a daemon takes on no more files at once than fit
  drainSeconds: 20  # how long running tasks get at a shutdown. The pod's grace period is 15 s more
  maxUnavailable: 1  # the disruption budget
  spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
  probes:
    startup: {periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 60}
    liveness: {periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6}
    readiness: {periodSeconds: 5, timeoutSeconds: 5, failureThreshold: 2}
  autoscaling:  # with KEDA, for the daemons that consume a queue of work. `replicas` is then the fewest
    enabled: false
    maxReplicas: 8
    messagesPerReplica: 4
  settings: {}  # any of docs/reference/settings.md that the chart does not set itself
  secret: ""  # a further Secret, whose keys appear as files in /run/secrets/extra
  claims: {}  # further claims by name, each read-only at /mnt/NAME, such as for a source's file:// URL
  egress: []  # further NetworkPolicy rules, such as for a mail server or a partner
  nodeSelector: {}
  tolerations: []
  podAnnotations: {}

daemons:
  collector:
    resources: {limits: {memory: 1Gi}}
  inbox:
    resources: {limits: {memory: 1Gi}}  # room for 41 SFTP sessions, or for 20 beside the S3 inbox
  ingest:
    resources: &for-moving-bytes
      requests: {cpu: "1", memory: 512Mi}
      limits: {memory: 1Gi}
  verify:
    resources: *for-moving-bytes

shell:  # a Deployment with no replicas, to run `sda` in with the owner's logins
  withKey: false
  withWriteAccess: false  # to every storage, for `sda storage replace`
  exportClaim: ""  # a claim for `sda export` to write to, at /mnt/export
  egress: []  # further NetworkPolicy rules, such as to the database that `sda import` reads

sources: {}  # what the collector fetches: see docs/operator/partners.md
subscribers: {}  # whom notify tells: see docs/operator/notifications.md

podSecurityContext:  # this user, or one of its groups, must be able to use the claims
  runAsUser: 10001
  runAsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch  # if you add an fsGroup, a pod's start does not walk the whole archive

listenOn: 0.0.0.0  # or "::" where pods have only IPv6 addresses

networkPolicy:
  enabled: true
  dns: []  # where the name servers are. Empty allows their ports (53, and OpenShift's 5353) on any address
  # Who may connect, as NetworkPolicy peers. Empty allows anybody, where the port is in use.
  api: []
  sftp: []
  s3: []
  metrics: []  # in use with monitoring.serviceMonitor, or if anybody is listed here

services:
  api: {type: ClusterIP, port: 80, annotations: {}}
  sftp: {type: LoadBalancer, port: 22, annotations: {}}
  s3: {type: LoadBalancer, port: 443, annotations: {}}

# Where the proxies in front of the API are. It believes what they say of a client's address, to count failed logins.
trustedProxies: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, "fc00::/7"]

ingress:  # for the dashboard and the API
  enabled: false
  # host: sda.example.org   # required if enabled
  # tlsSecret: NAME         # required if enabled
  className: ""
  annotations: {}

keda: {}
  # secret: NAME   # required for autoscaling: the key url, as https://USER:PASSWORD@HOST:MANAGEMENT_PORT/VHOST

monitoring:
  serviceMonitor: false
  rules: false  # a PrometheusRule
  dashboard: false  # a ConfigMap for Grafana's sidecar
  labels: {}  # by which your Prometheus picks these
