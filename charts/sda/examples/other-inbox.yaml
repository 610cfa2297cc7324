# A node behind another project's inbox server, which announces uploads itself. The names are FEGA Norway's.
image: {repository: registry.example.org/fega-sda}
logins: {secret: sda-logins}
keys: {secret: sda-keys}
central:
  secret: sda-central
  queue: v1.files
  exchange: localega.v1
database:
  host: postgres.example.org
  tls: {caSecret: internal-ca}
broker:
  host: rabbitmq.example.org
  tls: {caSecret: internal-ca}
storage:
  inbox: {claim: their-inbox}
  archive: {claim: sda-archive}
podSecurityContext:
  supplementalGroups: [2000]  # the group that their server gives its files
defaults:
  settings: {SDA_LAYOUT_PREFIX: p11-}
daemons:
  inbox: {enabled: false}
