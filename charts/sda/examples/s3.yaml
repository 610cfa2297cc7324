# A larger node on S3, with the S3 inbox, OpenID Connect, client certificates, autoscaling, monitoring, e-mail, a source
# and tight network policies.
image: {repository: registry.example.org/fega-sda}
logins: {secret: sda-logins}
keys: {secret: sda-keys}
central: {secret: sda-central}
database:
  host: postgres.databases.svc
  tls: {caSecret: internal-ca, clientSecret: "sda-{login}-certificate"}
  peers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: databases}}
broker:
  host: rabbitmq.brokers.svc
  tls: {caSecret: internal-ca, clientSecret: "sda-{login}-certificate"}
  peers:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: brokers}}
storage:
  inbox:
    s3: &s3
      endpoint: https://s3.example.org
      bucket: inbox
      readSecret: inbox-reader
      writeSecret: inbox-writer
      tls: {caSecret: internal-ca}
      peers:
        - ipBlock: {cidr: 192.0.2.0/24}
  archive:
    s3: {<<: *s3, bucket: archive, readSecret: archive-reader, writeSecret: archive-writer}
  backup: {claim: sda-backup}
  catalog:
    s3: {<<: *s3, bucket: catalog, readSecret: catalog-reader, writeSecret: catalog-writer}

s3Inbox: {enabled: true, url: "https://s3-inbox.example.org", tlsSecret: s3-inbox-example-org}
oidc: {enabled: true, issuer: "https://login.example.org/oidc", clientId: fega, secret: sda-oidc}

defaults: {replicas: 2}
daemons:
  ingest:
    autoscaling: {enabled: true}
  verify:
    autoscaling: {enabled: true, maxReplicas: 16}
  notify:
    secret: sda-mail
    settings:
      SDA_SMTP_HOST: mail.example.org
      SDA_SMTP_SENDER: fega@example.org
      SDA_SMTP_USER: fega
      SDA_SMTP_PASSWORD_FILE: /run/secrets/extra/password
    egress:
      - ports: [{port: 587}]
  collector:
    claims: {deliveries: sequencing-deliveries}
sources:
  in-house: {user: lab@example.org, url: "file:///mnt/deliveries", every: 10m}
subscribers:
  helpdesk: {email: helpdesk@example.org, outcomes: [rejected, failed]}
keda: {secret: sda-keda}

ingress: {enabled: true, host: sda.example.org, tlsSecret: sda-example-org}
monitoring: {serviceMonitor: true, rules: true, dashboard: true}
networkPolicy:
  dns:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: kube-system}}
  api:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: ingress}}
  metrics:
    - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: monitoring}}
