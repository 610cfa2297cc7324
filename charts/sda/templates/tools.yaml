{{- range (include "sda.workloads" . | fromJson).tools }}
{{- $_ := set . "root" $ }}
---
{{- if not .needs.when }}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sda.metadata" . | nindent 2 }}
spec:
  replicas: 0
  selector:
    matchLabels: {{- include "sda.selector" . | nindent 6 }}
  template: {{- include "sda.pod" . | nindent 4 }}
{{- else if eq .needs.when "test" }}
{{- /* A bare pod, whose output `helm test --logs` can show. */}}
{{- $pod := include "sda.pod" . | fromYaml }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "sda.metadata" . | nindent 2 }}
  annotations: {{ merge (dict "helm.sh/hook" .needs.when) ($pod.metadata.annotations | default dict) | toJson }}
spec: {{- toYaml $pod.spec | nindent 2 }}
{{- else }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "sda.metadata" . | nindent 2 }}
  annotations:
    helm.sh/hook: {{ .needs.when }}
spec:
  backoffLimit: 2
  template: {{- include "sda.pod" . | nindent 4 }}
{{- end }}
{{- end }}
