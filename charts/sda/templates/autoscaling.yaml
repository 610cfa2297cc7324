{{- range (include "sda.workloads" . | fromJson).daemons }}
{{- if and .needs.queue .values.autoscaling.enabled }}
{{- $_ := set . "root" $ }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "sda.metadata" . | nindent 2 }}
spec:
  secretTargetRef:
    - {parameter: host, name: {{ required "autoscaling needs keda.secret" $.Values.keda.secret | quote }}, key: url}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "sda.metadata" . | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "sda.name" . }}}
  minReplicaCount: {{ max .values.replicas 1 }}
  maxReplicaCount: {{ int .values.autoscaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:  {{- /* A task that loses its pod starts over. */}}
        scaleDown: {stabilizationWindowSeconds: 3600}
  triggers:
    - type: rabbitmq
      authenticationRef: {name: {{ include "sda.name" . }}}
      metadata:
        protocol: http  {{- /* unlike AMQP, this also counts the messages that are being worked on */}}
        queueName: {{ .needs.queue }}
        mode: QueueLength
        value: "{{ int .values.autoscaling.messagesPerReplica }}"
{{- end }}
{{- end }}
