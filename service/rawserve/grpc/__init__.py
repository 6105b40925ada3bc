"""The Open Inference Protocol over gRPC. It needs the extra `grpc`, and is imported only for `--grpc-port`."""
