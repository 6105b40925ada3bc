apiVersion: v1
kind: Service
metadata:
  name: {{ include "rawserve.name" . }}
  labels: {{- include "rawserve.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "rawserve.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ int .Values.service.port }}, targetPort: http}
    {{- with .Values.service.grpcPort }}
    - {name: grpc, port: {{ int . }}, targetPort: grpc, appProtocol: kubernetes.io/h2c}
    {{- end }}
