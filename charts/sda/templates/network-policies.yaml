{{- $policy := .Values.networkPolicy }}
{{- range $kind, $workloads := $policy.enabled | ternary (include "sda.workloads" . | fromJson) dict }}
{{- range $workloads }}
{{- $_ := set . "root" $ }}
{{- $ports := keys (.needs.ports | default dict) | sortAlpha }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sda.metadata" . | nindent 2 }}
  {{- if eq .name "install" }}
  annotations:  {{- /* The job runs before the rest of the release exists, perhaps where all traffic is denied. */}}
    helm.sh/hook: {{ .needs.when }}
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
  {{- end }}
spec:
  podSelector:
    matchLabels: {{- include "sda.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    {{- if and (eq $kind "daemons") (or $policy.metrics $.Values.monitoring.serviceMonitor) }}
    - {ports: [{port: health}], from: {{ toJson $policy.metrics }}}
    {{- end }}
    {{- range $ports }}
    - {ports: [{port: {{ . }}}], from: {{ get $policy . | toJson }}}
    {{- end }}
  egress:
    - {ports: [{port: 53, protocol: UDP}, {port: 53}, {port: 5353, protocol: UDP}, {port: 5353}], to: {{ toJson $policy.dns }}}
    {{- range concat (include "sda.wiring" . | fromJson).egress .values.egress | uniq }}
    - {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
