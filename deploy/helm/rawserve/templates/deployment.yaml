{{- $repository := required "image.repository is empty; set it to where you pushed the image" .Values.image.repository }}
{{- if not .Values.models.volume }}
{{- fail "models.volume is empty; set a volume source, such as models.volume.persistentVolumeClaim.claimName" }}
{{- end }}
{{- $settings := deepCopy .Values.settings }}
{{- $_ := set $settings "device" ($settings.device | default (ternary "cuda" "cpu" (gt (int .Values.gpus) 0))) }}
{{- if .Values.service.grpcPort }}
{{- $_ := set $settings "grpc_port" 8001 }}
{{- end }}
{{- if .Values.predictionLog.volume }}
{{- $_ := set $settings "prediction_log" "/predictions" }}
{{- end }}
{{- $resources := deepCopy (.Values.resources | default dict) }}
{{- $tolerations := .Values.tolerations | default list }}
{{- if .Values.gpus }}
{{- $_ := set $resources "limits" (merge (dict "nvidia.com/gpu" .Values.gpus) ($resources.limits | default dict)) }}
{{- $tolerations = append $tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}
{{- $keys := .Values.apiKeys -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "rawserve.name" . }}
  labels: {{- include "rawserve.labels" . | nindent 4 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # A rollout must outlast the slowest start that the probe allows.
  progressDeadlineSeconds: {{ add .Values.startupTimeoutS 600 }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {{- toYaml .Values.rollingUpdate | nindent 6 }}
  selector:
    matchLabels: {{- include "rawserve.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "rawserve.labels" . | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      # A Service called rawserve would set RAWSERVE_PORT=tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      # After the drain, the service waits up to the timeout and 10 seconds for open requests. The rest is to exit.
      terminationGracePeriodSeconds: {{ addf $settings.drain_s (divf $settings.timeout_ms 1000) 15 | ceil | int }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: rawserve
          image: "{{ $repository }}:{{ include "rawserve.text" (.Values.image.tag | default .Chart.AppVersion) }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            {{- range $name, $value := $settings }}
            - name: RAWSERVE_{{ upper $name }}
              value: {{ include "rawserve.text" $value | quote }}
            {{- end }}
            {{- if $keys.secret }}
            - name: RAWSERVE_API_KEY_FILE
              value: /etc/rawserve/keys
            {{- if .Values.serviceMonitor.enabled }}
            - name: RAWSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote $keys.secret }}, key: {{ quote $keys.metricsEntry }}}
            {{- end }}
            {{- end }}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
            {{- if .Values.service.grpcPort }}
            - {name: grpc, containerPort: 8001}
            {{- end }}
          # With several workers nothing answers until one is warm, so liveness waits for this.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ divf .Values.startupTimeoutS 2 | ceil | int }}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true, subPath: {{ quote .Values.models.subPath }}}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.predictionLog.volume }}
            - {name: predictions, mountPath: /predictions}
            {{- end }}
            {{- if $keys.secret }}
            - {name: keys, mountPath: /etc/rawserve, readOnly: true}
            {{- end }}
      volumes:
        - {{ merge (dict "name" "models") .Values.models.volume | toJson }}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.predictionLog.volume }}
        - {{ merge (dict "name" "predictions") . | toJson }}
        {{- end }}
        {{- if $keys.secret }}
        - name: keys
          secret:
            secretName: {{ quote $keys.secret }}
            items: [{key: {{ quote $keys.entry }}, path: keys}]
        {{- end }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "rawserve.selector" . | nindent 14 }}
      {{- $optional := pick .Values "runtimeClassName" "nodeSelector" "affinity" }}
      {{- range $field, $value := merge (dict "tolerations" $tolerations "imagePullSecrets" .Values.image.pullSecrets) $optional }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
