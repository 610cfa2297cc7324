{{- with .Values.ingress }}
{{- if .enabled }}
{{- $api := dict "root" $ "name" "api" }}
{{- if not (include "sda.workloads" $ | fromJson).daemons.api }}{{ fail "ingress needs daemons.api.enabled" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "sda.metadata" $api | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "sda.name" $api }}, port: {name: api}}
{{- end }}
{{- end }}
