# Set the image to where you pushed it, then: kubectl apply -f serving-runtime.yaml
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: rawserve
spec:
  annotations:
    prometheus.kserve.io/path: /metrics
    prometheus.kserve.io/port: "8080"
  supportedModelFormats:
    - {name: onnx, version: "1"}
  protocolVersions: [v1, v2, grpc-v2]
  containers:
    - name: kserve-container
      image: REGISTRY/rawserve:0.2.0
      # KServe puts the storageUri's files in /mnt/models, and the InferenceService's name in place of {{.Name}}.
      args: [/mnt/models/model.onnx, "--model-name={{.Name}}", --port=8080, --grpc-port=8081, --device=auto]
      readinessProbe:
        httpGet: {path: /readyz, port: 8080}
        periodSeconds: 2
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "2", memory: 8Gi}
      securityContext:
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
