"""Print the GPU memory that the benchmarks' click model takes, over stand-in NVIDIA libraries."""

import tempfile
from pathlib import Path

import rawmodel as rm
from loadtest.workload import fit_features
from tests.models.graph.test_placement import Clicks
from tests.placement import events, stand_in_libraries
from tests.server import serve

FLAGS = ["--embeddings=gpu", "--max-batch-values=262144", "--embeddings=cpu"]


def main():
    with tempfile.TemporaryDirectory() as folder:
        model, log = Path(folder, "clicks.onnx"), Path(folder, "cuda.log")
        rm.export(Clicks(fit_features()), model)
        for flag in FLAGS:
            with serve(model, "--device=cuda", flag, env=stand_in_libraries() | {"FAKE_CUDA_LOG": str(log)}):
                allocated = sum(size for event, size in events(log) if event == "malloc")
            print(f"{flag}: {allocated / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
