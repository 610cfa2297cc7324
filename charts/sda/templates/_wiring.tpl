{{/*
What connects a workload to the node, as JSON:
  env: its settings    files: each secret file, by name    claims: each volume, by storage    egress: where it connects
The templates below add to these, which they get as `out`.
*/}}
{{- define "sda.wiring" }}
{{- $out := dict "env" dict "files" dict "claims" dict "egress" list }}
{{- $with := dict "root" .root "Values" .root.Values "needs" .needs "out" $out "login" (empty .needs.commands | ternary .name "owner") }}
{{- range list "database" "broker" "standalone" "storage" "keys" "sftp" "s3Inbox" "directory" "oidc" "proxies" "provisioning" }}
  {{- include (print "sda.wiring." .) $with }}
{{- end }}
{{- range $name, $claim := .values.claims }}
  {{- $_ := set $out.claims (print "extra-" $name) (dict "claim" $claim "readOnly" true "at" "/mnt") }}
{{- end }}
{{- with .values.exportClaim }}{{ $_ := set $out.claims "export" (dict "claim" . "at" "/mnt") }}{{ end }}
{{- toJson $out }}
{{- end }}

{{/* Takes a list: out, a setting, a Secret, its key, and the file's name. */}}
{{- define "sda.file" }}
{{- $out := index . 0 }}
{{- $_ := set $out.files (index . 4) (dict "secret" (index . 2) "key" (index . 3)) }}
{{- with index . 1 }}{{ $_ := set $out.env . (print "/run/secrets/sda/" (index $ 4)) }}{{ end }}
{{- end }}

{{/* Takes a list: the context, the server's name, its values, and the ports to reach it on. */}}
{{- define "sda.server" }}
{{- $with := index . 0 }}{{ $name := index . 1 }}{{ $server := index . 2 }}
{{- $prefix := printf "SDA_%s_TLS" (upper $name | replace "-" "_") }}
{{- with ($server.tls).caSecret }}
  {{- include "sda.file" (list $with.out (print $prefix "_CA") . "ca.crt" (print $name "-ca.crt")) }}
{{- end }}
{{- with ($server.tls).clientSecret | default "" | replace "{login}" $with.login }}
  {{- include "sda.file" (list $with.out (print $prefix "_CERT") . "tls.crt" (print $name "-tls.crt")) }}
  {{- include "sda.file" (list $with.out (print $prefix "_KEY") . "tls.key" (print $name "-tls.key")) }}
{{- end }}
{{- $rule := dict "ports" list }}
{{- range index . 3 }}{{ $_ := set $rule "ports" (append $rule.ports (dict "port" (int .))) }}{{ end }}
{{- with $server.peers }}{{ $_ := set $rule "to" . }}{{ end }}
{{- $_ := set $with.out "egress" (append $with.out.egress $rule) }}
{{- end }}

{{/* Takes a list: the context, the server's name, its URL's scheme, and its URL's path. */}}
{{- define "sda.login" }}
{{- $with := index . 0 }}{{ $name := index . 1 }}{{ $server := get $with.Values $name }}
{{- $user := eq $with.login "owner" | ternary $server.owner (print $with.Values.logins.prefix $with.login) | urlquery }}
{{- $url := printf "%s://%s@%s:%d/%s" (index . 2) $user $server.host (int $server.port) (index . 3) }}
{{- $_ := set $with.out.env (printf "SDA_%s_URL" (upper $name)) $url }}
{{- $key := print $with.login "-" $name }}
{{- include "sda.file" (list $with.out (printf "SDA_%s_PASSWORD_FILE" (upper $name)) $with.Values.logins.secret $key $key) }}
{{- end }}

{{/* Takes a URL. */}}
{{- define "sda.port" }}
{{- $url := urlParse . }}
{{- regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (eq $url.scheme "https" | ternary 443 80) }}
{{- end }}

{{- define "sda.wiring.database" }}
{{- $database := .Values.database }}
{{- $path := print (urlquery $database.name) (ternary "" "?sslmode=disable" $database.tls.enabled) }}
{{- include "sda.login" (list . "database" "postgresql" $path) }}
{{- include "sda.server" (list . "database" $database (list $database.port)) }}
{{- end }}

{{- define "sda.wiring.broker" }}
{{- $broker := .Values.broker }}{{ $s := ternary "s" "" $broker.tls.enabled }}{{ $ports := list $broker.port }}
{{- include "sda.login" (list . "broker" (print "amqp" $s) (urlquery $broker.vhost)) }}
{{- if .needs.management }}
  {{- $_ := set .out.env "SDA_BROKER_MANAGEMENT_URL" (printf "http%s://%s:%d" $s $broker.host (int $broker.managementPort)) }}
  {{- $ports = append $ports $broker.managementPort }}
{{- end }}
{{- include "sda.server" (list . "broker" $broker $ports) }}
{{- end }}

{{- define "sda.wiring.standalone" }}
{{- $standalone := .Values.standalone }}
{{- $_ := set .out.env "SDA_STANDALONE" (toString $standalone.enabled) }}
{{- if $standalone.enabled }}
  {{- $_ := merge .out.env (dict "SDA_STANDALONE_AUTOMATIC" (toString $standalone.automatic) "SDA_STANDALONE_ID_PREFIX" $standalone.idPrefix) }}
{{- else if $standalone.automatic }}
  {{- fail "standalone.automatic needs standalone.enabled" }}
{{- end }}
{{- end }}

{{- define "sda.wiring.storage" }}
{{- $names := keys .Values.storage | join " " }}
{{- if not (contains "archive" $names) }}{{ fail "storage.archive is required" }}{{ end }}
{{- $more := and (contains "backup" $names) .needs.storageWithBackup | default dict }}
{{- $accessByRole := merge dict (.needs.storage | default dict) $more }}
{{- range $name, $storage := .Values.storage }}
  {{- $access := get $accessByRole (splitList "-" $name | first) }}
  {{- if not $access }}{{ continue }}{{ end }}
  {{- $prefix := printf "SDA_%s_" (upper $name | replace "-" "_") }}
  {{- if $storage.readOnly }}{{ $access = "read" }}{{ $_ := set $.out.env (print $prefix "READ_ONLY") "true" }}{{ end }}
  {{- with $storage.maxGB }}{{ $_ := set $.out.env (print $prefix "MAX_GB") . }}{{ end }}
  {{- if $storage.claim }}
    {{- $_ := set $.out.env (print $prefix "LOCATION") (print "/storage/" $name) }}
    {{- $_ := set $.out.claims $name (merge (dict "readOnly" (eq $access "read")) $storage) }}
  {{- end }}
  {{- with $storage.s3 }}
    {{- $_ := set $.out.env (print $prefix "LOCATION") (print "s3://" .bucket) }}
    {{- $_ := set $.out.env (print $prefix "S3_ENDPOINT") .endpoint }}
    {{- with .region }}{{ $_ := set $.out.env (print $prefix "S3_REGION") . }}{{ end }}
    {{- $secret := get . (print $access "Secret") | required (printf "storage.%s.s3.%sSecret is required" $name $access) }}
    {{- include "sda.file" (list $.out (print $prefix "S3_ACCESS_KEY_FILE") $secret "access-key" (print $name "-access-key")) }}
    {{- include "sda.file" (list $.out (print $prefix "S3_SECRET_KEY_FILE") $secret "secret-key" (print $name "-secret-key")) }}
    {{- include "sda.server" (list $ $name . (list (include "sda.port" .endpoint))) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sda.wiring.keys" }}
{{- if .needs.key }}
  {{- $keys := .Values.keys }}{{ $paths := list }}
  {{- range $keys.files }}
    {{- include "sda.file" (list $.out "" $keys.secret . (print "keys/" .)) }}
    {{- $paths = append $paths (print "/run/secrets/sda/keys/" .) }}
  {{- end }}
  {{- $_ := set .out.env "SDA_PRIVATE_KEYS" (join "," $paths) }}
  {{- with $keys.passphrase }}
    {{- include "sda.file" (list $.out "SDA_KEY_PASSPHRASE_FILE" $keys.secret . "key-passphrase") }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sda.wiring.sftp" }}
{{- if (.needs.ports).sftp }}
  {{- $sftp := .Values.sftp }}
  {{- if not .Values.storage.inbox.claim }}{{ fail "sftp needs storage.inbox.claim" }}{{ end }}
  {{- include "sda.file" (list .out "SDA_SFTP_HOST_KEY" $sftp.secret "host-key" "host-key") }}
  {{- with $sftp.address }}{{ $_ := set $.out.env "SDA_SFTP_ADDRESS" . }}{{ end }}
{{- end }}
{{- end }}

{{- define "sda.wiring.s3Inbox" }}
{{- if (.needs.ports).s3 }}
  {{- $s3 := .Values.s3Inbox }}
  {{- $_ := set .out.env "SDA_S3_INBOX_URL" $s3.url }}
  {{- if $s3.tlsSecret }}
    {{- include "sda.file" (list .out "SDA_S3_INBOX_TLS_CERT" $s3.tlsSecret "tls.crt" "s3-inbox-tls.crt") }}
    {{- include "sda.file" (list .out "SDA_S3_INBOX_TLS_KEY" $s3.tlsSecret "tls.key" "s3-inbox-tls.key") }}
  {{- else if ne .Values.services.s3.type "ClusterIP" }}
    {{- fail "s3Inbox needs a tlsSecret, or a Service of the type ClusterIP behind a proxy that ends TLS" }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "sda.wiring.directory" }}
{{- $sftp := .Values.sftp }}
{{- if and $sftp.directory (or (.needs.ports).sftp (.needs.ports).api) }}
  {{- $secret := $sftp.secret | required "sftp.directory needs sftp.secret" }}
  {{- include "sda.file" (list .out "SDA_DIRECTORY_PASSWORD_FILE" $secret "directory-password" "directory-password") }}
  {{- $_ := merge .out.env (dict "SDA_DIRECTORY_URL" $sftp.directory.url "SDA_DIRECTORY_USER" $sftp.directory.user) }}
  {{- include "sda.server" (list . "directory" $sftp.directory (list (include "sda.port" $sftp.directory.url))) }}
{{- end }}
{{- end }}

{{- define "sda.wiring.oidc" }}
{{- $oidc := .Values.oidc }}
{{- if and $oidc.enabled (or (.needs.ports).s3 (.needs.ports).api) }}
  {{- $_ := merge .out.env (dict "SDA_OIDC_ISSUER" $oidc.issuer "SDA_OIDC_NAME" $oidc.name "SDA_OIDC_CLIENT_ID" $oidc.clientId) }}
  {{- with $oidc.deviceClientId }}{{ $_ := set $.out.env "SDA_OIDC_DEVICE_CLIENT_ID" . }}{{ end }}
  {{- if .needs.ports.api }}
    {{- include "sda.file" (list .out "SDA_OIDC_CLIENT_SECRET_FILE" $oidc.secret "client-secret" "oidc-client-secret") }}
  {{- end }}
  {{- include "sda.server" (list . "oidc" $oidc (list (include "sda.port" $oidc.issuer))) }}
{{- end }}
{{- end }}

{{- define "sda.wiring.proxies" }}
{{- if and (.needs.ports).api .Values.trustedProxies }}
  {{- $_ := set .out.env "SDA_API_PROXIES" (join "," .Values.trustedProxies) }}
{{- end }}
{{- end }}

{{- define "sda.wiring.provisioning" }}
{{- if .needs.commands }}{{ $_ := set .out.env "SDA_LOGINS_PREFIX" .Values.logins.prefix }}{{ end }}
{{- if .needs.provisions }}
  {{- range $daemon, $_ := (include "sda.workloads" .root | fromJson).daemons }}
    {{- range list (print $daemon "-database") (print $daemon "-broker") }}
      {{- include "sda.file" (list $.out "" $.Values.logins.secret . (print "logins/" .)) }}
    {{- end }}
  {{- end }}
  {{- if .Values.logins.download }}
    {{- include "sda.file" (list $.out "" $.Values.logins.secret "download-database" "logins/download-database") }}
  {{- end }}
  {{- $_ := set .out.env "SDA_LOGINS_DIR" "/run/secrets/sda/logins" }}
  {{- if not .Values.standalone.enabled }}
    {{- $central := .Values.central }}
    {{- $secret := $central.secret | required "central.secret is required, unless standalone.enabled" }}
    {{- include "sda.file" (list .out "SDA_LINK_URL_FILE" $secret "url" "central-url") }}
    {{- $_ := merge .out.env (dict "SDA_LINK_QUEUE" $central.queue "SDA_LINK_EXCHANGE" $central.exchange) }}
  {{- end }}
{{- end }}
{{- end }}
