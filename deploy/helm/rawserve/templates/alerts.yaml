{{- if .Values.alerts.enabled -}}
{{- $groups := required "files/alerts.yml is a symlink, which this copy of the chart has lost" (.Files.Get "files/alerts.yml" | fromYaml).groups }}
{{- $without := .Values.alerts.without }}
{{- if not .Values.gpus }}
{{- $without = append $without "RawserveOnCpu" }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "rawserve.name" . }}
  labels: {{- merge (include "rawserve.labels" . | fromYaml) .Values.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    {{- range $groups }}
    - name: {{ .name }}
      rules:
        {{- range .rules }}
        {{- if not (has .alert $without) }}
        - {{ toRawJson . }}
        {{- end }}
        {{- end }}
    {{- end }}
{{- end }}
