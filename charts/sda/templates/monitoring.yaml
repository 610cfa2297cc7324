{{- $labels := .Values.monitoring.labels }}
{{- $metrics := dict "root" . "name" "metrics" "labels" $labels }}
{{- /* Only this namespace's metrics, or a healthy test node would hide the faults of the real one. */}}
{{- $metric := `(sda_\w+)(?:\{([^}]*)\})?` }}
{{- $ours := printf "${1}{namespace='%s',${2}}" .Release.Namespace }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: v1
kind: Service
metadata: {{- include "sda.metadata" $metrics | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  {{- /* a daemon that is not ready has the most to tell */}}
  selector: {{ omit (include "sda.selector" $metrics | fromYaml) "app.kubernetes.io/component" | toJson }}
  ports:
    - {name: health, port: 8080, targetPort: health}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "sda.metadata" $metrics | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "sda.selector" $metrics | nindent 6 }}
  endpoints:
    - {port: health, path: /metrics}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "sda.metadata" (dict "root" . "name" "alerts" "labels" $labels) | nindent 2 }}
spec: {{- regexReplaceAll $metric (.Files.Get "monitoring/alerts.yaml") $ours | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sda.metadata" (dict "root" . "name" "dashboard" "labels" (merge (dict "grafana_dashboard" "1") $labels)) | nindent 2 }}
{{- $dashboard := regexReplaceAll $metric (.Files.Get "monitoring/grafana.json") $ours | fromJson }}
{{- $own := dict "uid" (printf "fega-sda-%s" .Release.Namespace | trunc 40) "title" (printf "FEGA node in %s" .Release.Namespace) }}
data:
  fega-sda.json: {{ merge $own $dashboard | toJson | quote }}
{{- end }}
