apiVersion: v2
name: rawserve
description: Serves categorical models from raw JSON through one ONNX file
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
