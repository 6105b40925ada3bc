{{- if .Values.autoscaling.enabled -}}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "rawserve.name" . }}
  labels: {{- include "rawserve.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "rawserve.name" . }}}
  minReplicas: {{ int .Values.autoscaling.minReplicas }}
  maxReplicas: {{ int .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Pods
      pods:
        metric: {name: rawserve_queue_rows}
        target: {type: AverageValue, averageValue: {{ int .Values.autoscaling.queueRows | quote }}}
  behavior:
    # A queue is empty whenever the pods keep up, which does not mean that most of them can go.
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
{{- end }}
