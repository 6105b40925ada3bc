{{- if .Values.dashboard.enabled -}}
{{- $dashboard := .Files.Get "files/dashboard.json" }}
{{- $_ := required "files/dashboard.json is a symlink, which this copy of the chart has lost" (fromJson $dashboard).panels -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "rawserve.name" . }}-dashboard
  labels: {{- merge (include "rawserve.labels" . | fromYaml) .Values.dashboard.labels | toYaml | nindent 4 }}
data:
  rawserve.json: {{ $dashboard | replace `"uid": "prometheus"` (printf `"uid": %s` (toJson .Values.dashboard.dataSource)) | toRawJson }}
{{- end }}
