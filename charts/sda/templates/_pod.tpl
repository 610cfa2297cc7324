{{/* The one pod that every daemon and tool runs in. Each template takes a workload. */}}

{{- define "sda.pod" -}}
{{- $wiring := include "sda.wiring" . | fromJson }}
{{- $with := dict "root" .root "name" .name "needs" .needs "values" .values "wiring" $wiring -}}
metadata:
  labels: {{- include "sda.selector" . | nindent 4 }}
  annotations:
    {{- range $name, $text := .values.podAnnotations }}
    {{ quote $name }}: {{ quote $text }}
    {{- end }}
    {{- if and .needs.document (not .needs.document.reread) }}
    checksum/document: {{ get .root.Values .needs.document.value | toJson | sha256sum | quote }}
    {{- end }}
spec:
  automountServiceAccountToken: false
  enableServiceLinks: false  {{- /* a Service named sda-api would set SDA_API_PORT */}}
  securityContext:
    runAsNonRoot: true
    seccompProfile: {type: RuntimeDefault}
    {{- with .root.Values.podSecurityContext }}{{ toYaml . | nindent 4 }}{{ end }}
  imagePullSecrets:
    {{- range .root.Values.image.pullSecrets }}
    - name: {{ quote . }}
    {{- end }}
  nodeSelector: {{ toJson .values.nodeSelector }}
  tolerations: {{ toJson .values.tolerations }}
  {{- include (empty .needs.commands | ternary "sda.pod.daemon" "sda.pod.tool") $with | nindent 2 }}
  volumes: {{- include "sda.volumes" $with | nindent 4 }}
{{- end }}

{{- define "sda.pod.daemon" -}}
terminationGracePeriodSeconds: {{ add .values.drainSeconds 15 }}
topologySpreadConstraints:
  {{- range .values.spreadOver }}
  - topologyKey: {{ quote . }}
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "sda.selector" $ | nindent 8 }}
  {{- end }}
containers:
  - name: {{ .name }}
    command: [sda-{{ .name }}]
    ports:
      - {name: health, containerPort: 8080}
      {{- range $name, $port := .needs.ports }}
      - {name: {{ $name }}, containerPort: {{ $port.number }}}
      {{- end }}
    {{- range $probe, $path := dict "startup" "/live" "liveness" "/live" "readiness" (.needs.readyAt | default "/ready") }}
    {{ $probe }}Probe: {{ merge (dict "httpGet" (dict "path" $path "port" "health")) (get $.values.probes $probe) | toJson }}
    {{- end }}
    {{- include "sda.container" . | nindent 4 }}
      - name: SDA_HTTP_HOST
        valueFrom: {fieldRef: {fieldPath: status.podIP}}
      - {name: SDA_HTTP_PORT, value: "8080"}
      - {name: SDA_DRAIN_SECONDS, value: "{{ int .values.drainSeconds }}"}
      - name: SDA_MEMORY_MIB
        valueFrom: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
      {{- range .needs.ports }}
      - {name: {{ .settings }}_HOST, value: {{ quote $.root.Values.listenOn }}}
      - {name: {{ .settings }}_PORT, value: "{{ .number }}"}
      {{- end }}
      {{- with .needs.document }}
      - {name: {{ .setting }}, value: /etc/sda/{{ .value }}.yaml}
      {{- end }}
{{- end }}

{{- define "sda.pod.tool" -}}
restartPolicy: {{ empty .needs.when | ternary "Always" "Never" }}
{{- range $list, $commands := dict "initContainers" (initial .needs.commands) "containers" (list (last .needs.commands)) }}
{{ $list }}: {{ empty $commands | ternary "[]" "" }}
  {{- range $commands }}
  - name: {{ trimPrefix "sda " . | replace " " "-" }}
    command: {{ splitList " " . | toJson }}
    {{- include "sda.container" $ | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}

{{/* It ends with the list `env`, which the caller may go on with. */}}
{{- define "sda.container" -}}
{{- $image := .root.Values.image -}}
image: {{ print $image.repository (empty $image.digest | ternary ":" "@") (coalesce $image.digest $image.tag .root.Chart.AppVersion) | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
resources: {{ toJson .values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: secrets, mountPath: /run/secrets/sda, readOnly: true}
  {{- if .needs.scratch }}
  - {name: scratch, mountPath: /tmp, readOnly: false}
  {{- end }}
  {{- if .values.secret }}
  - {name: extra, mountPath: /run/secrets/extra, readOnly: true}
  {{- end }}
  {{- if .needs.document }}
  - {name: document, mountPath: /etc/sda, readOnly: true}
  {{- end }}
  {{- range $name, $volume := .wiring.claims }}
  - name: claim-{{ sha256sum $volume.claim | trunc 8 }}
    mountPath: {{ $volume.at | default "/storage" }}/{{ $name | trimPrefix "extra-" }}
    readOnly: {{ $volume.readOnly | default false }}
    {{- with $volume.subPath }}
    subPath: {{ quote . }}
    {{- end }}
  {{- end }}
env:
  {{- /* A pod that took more large tasks than KEDA counts for it would leave the new pods idle. */}}
  {{- $scaled := and .needs.queue .values.autoscaling.enabled | empty | ternary dict (dict "SDA_CONCURRENCY" .values.autoscaling.messagesPerReplica) }}
  {{- range $name, $value := mergeOverwrite $scaled .values.settings .wiring.env }}
  {{- /* As JSON, a large number keeps its digits. Kubernetes would expand $(NAME). */}}
  - {name: {{ $name }}, value: {{ kindIs "string" $value | ternary $value (toJson $value) | replace "$" "$$" | quote }}}
  {{- end }}
{{- end }}

{{- define "sda.volumes" -}}
- name: secrets
  projected:
    sources:
      {{- range $path, $file := .wiring.files }}
      - secret: {name: {{ quote $file.secret }}, items: [{key: {{ quote $file.key }}, path: {{ quote $path }}}]}
      {{- end }}
{{- if .needs.scratch }}
- {name: scratch, emptyDir: {}}
{{- end }}
{{- with .values.secret }}
- {name: extra, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- if .needs.document }}
- {name: document, configMap: {name: {{ include "sda.name" . }}}}
{{- end }}
{{- /* A pod that lists one claim twice never starts, and two storages may share one by subPath. */}}
{{- $claims := dict }}
{{- range .wiring.claims }}{{ $_ := set $claims .claim true }}{{ end }}
{{- range $claim, $_ := $claims }}
- {name: claim-{{ sha256sum $claim | trunc 8 }}, persistentVolumeClaim: {claimName: {{ quote $claim }}}}
{{- end }}
{{- end }}
