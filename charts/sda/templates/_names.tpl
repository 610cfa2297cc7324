{{/* Each of these takes a workload, as sda.workloads gives them, with the chart's root added as `root`. */}}

{{- define "sda.name" -}}
{{ .root.Release.Name }}-{{ .name }}
{{- end }}

{{- define "sda.selector" -}}
app.kubernetes.io/name: sda
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .name }}
{{- end }}

{{- define "sda.metadata" -}}
name: {{ include "sda.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "sda.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .root.Release.Service }}
  {{- with .labels }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* The enabled daemons and the tools, each by name, with its `needs` and its `values`. Takes the root. */}}
{{- define "sda.workloads" }}
{{- $workloads := dict "daemons" dict "tools" dict }}
{{- range $kind, $all := .Files.Get "needs.yaml" | fromYaml }}
  {{- range $name, $needs := $all }}
    {{- $values := mergeOverwrite (deepCopy $.Values.defaults) (deepCopy (get $.Values.daemons $name | default dict)) }}
    {{- if eq $name "shell" }}
      {{- $_ := set $values "egress" (concat $values.egress $.Values.shell.egress | default list) }}
      {{- $_ := set $values "exportClaim" $.Values.shell.exportClaim }}
    {{- end }}
    {{- if and (eq $name "shell") $.Values.shell.withKey }}{{ $_ := set $needs "key" true }}{{ end }}
    {{- if and (eq $name "shell") $.Values.shell.withWriteAccess }}
      {{- range $storage, $_ := $needs.storage }}{{ $_ := set $needs.storage $storage "write" }}{{ end }}
    {{- end }}
    {{- /* With no daemons, the node is being restored or mended, and its storages may not be this database's yet. */}}
    {{- if and (eq $name "install") (not (get $workloads "daemons")) }}
      {{- $_ := set $needs "commands" (without $needs.commands "sda storage prepare") }}
    {{- end }}
    {{- range $port, $about := $needs.ports }}
      {{- with get $about "if" }}{{ if not (get $.Values .).enabled }}{{ $_ := unset $needs.ports $port }}{{ end }}{{ end }}
    {{- end }}
    {{- if or $values.enabled (eq $kind "tools") }}
      {{- $_ := set (get $workloads $kind) $name (dict "name" $name "needs" $needs "values" $values) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toJson $workloads }}
{{- end }}
