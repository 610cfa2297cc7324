{{- range (include "sda.workloads" . | fromJson).daemons }}
{{- $daemon := set . "root" $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "sda.metadata" . | nindent 2 }}
spec:
  {{- if not (and .needs.queue .values.autoscaling.enabled) }}
  replicas: {{ int .values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "sda.selector" . | nindent 6 }}
  template: {{- include "sda.pod" . | nindent 4 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "sda.metadata" . | nindent 2 }}
spec:
  maxUnavailable: {{ toJson .values.maxUnavailable }}
  unhealthyPodEvictionPolicy: AlwaysAllow  {{- /* a pod that waits for an outage has no job to lose */}}
  selector:
    matchLabels: {{- include "sda.selector" . | nindent 6 }}
{{- with .needs.document }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "sda.metadata" $daemon | nindent 2 }}
data:
  {{ .value }}.yaml: {{ pick $.Values .value | toYaml | quote }}
{{- end }}
{{- range $name, $_ := .needs.ports }}
{{- $service := get $.Values.services $name }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "sda.metadata" (dict "root" $ "name" $name) | nindent 2 }}
  annotations: {{ toJson $service.annotations }}
spec:
  type: {{ $service.type }}
  {{- if ne $service.type "ClusterIP" }}
  externalTrafficPolicy: Local  {{- /* keeps the client's address, by which failed logins are counted */}}
  {{- end }}
  selector: {{- include "sda.selector" $daemon | nindent 4 }}
  ports:
    - {name: {{ $name }}, port: {{ int $service.port }}, targetPort: {{ $name }}}
{{- end }}
{{- end }}
