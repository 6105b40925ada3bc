{{- define "rawserve.name" -}}
{{- ternary .Release.Name (printf "%s-rawserve" .Release.Name) (contains "rawserve" .Release.Name) -}}
{{- end }}

{{- define "rawserve.selector" -}}
app.kubernetes.io/name: rawserve
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "rawserve.labels" -}}
{{ include "rawserve.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Helm reads numbers as floats and would print a million as 1e+06. JSON writes the digits. */}}
{{- define "rawserve.text" -}}
{{- ternary . (toJson .) (kindIs "string" .) -}}
{{- end }}
