# A node with inbox and archive on shared volumes.
image: {repository: registry.example.org/fega-sda}
logins: {secret: sda-logins}
keys: {secret: sda-keys}
central: {secret: sda-central}
database:
  host: postgres.example.org
  tls: {caSecret: internal-ca}
broker:
  host: rabbitmq.example.org
  tls: {caSecret: internal-ca}
storage:
  inbox: {claim: sda-inbox}
  archive: {claim: sda-archive}
  backup: {claim: sda-backup}
  catalog: {claim: sda-catalog}
sftp:
  enabled: true
  address: inbox.example.org
  secret: sda-sftp
  directory: {url: "https://users.example.org/username/{user}", user: fega}
