"""Run one target under atheris: python -m fuzz bodies|tensors|manifests [--seconds 600]."""

import argparse
import importlib
import warnings
from pathlib import Path

import atheris


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=["bodies", "tensors", "manifests"])
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="keeps the corpus and the findings")
    arguments = parser.parse_args()
    with atheris.instrument_imports(include=["rawserve"], enable_loader_override=False):
        target = importlib.import_module(f"fuzz.{arguments.target}")
    # NumPy warns where it would change a value in silence.
    warnings.simplefilter("error", RuntimeWarning)

    folder = arguments.folder / arguments.target
    corpus, words = folder / "corpus", folder / "words"
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(target.seeds()):
        (corpus / f"seed-{index}").write_bytes(seed)
    words.write_text("".join('"' + "".join(f"\\x{byte:02x}" for byte in word) + '"\n' for word in target.WORDS))
    flags = {
        "max_total_time": arguments.seconds,
        "timeout": 60,
        "max_len": 4096,
        "dict": words,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    atheris.Setup(["fuzz", str(corpus), *(f"-{name}={value}" for name, value in flags.items())], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
