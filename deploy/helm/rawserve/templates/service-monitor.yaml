{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "rawserve.name" . }}
  labels: {{- merge (include "rawserve.labels" . | fromYaml) .Values.serviceMonitor.labels | toYaml | nindent 4 }}
spec:
  # The job is called rawserve, whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "rawserve.selector" . | nindent 6 }}
  endpoints:
    - port: http
      path: /metrics
      interval: {{ quote .Values.serviceMonitor.interval }}
      {{- with .Values.apiKeys.secret }}
      authorization:
        type: Bearer
        credentials: {name: {{ quote . }}, key: {{ quote $.Values.apiKeys.metricsEntry }}}
      {{- end }}
{{- end }}
