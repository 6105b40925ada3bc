"""Run one target under atheris: python -m fuzz TARGET [--seconds 600] [--core PATH]."""

import argparse
import importlib
import importlib.machinery
import importlib.util
import os
import random
import re
import sys
import warnings
from functools import partial
from pathlib import Path

import atheris

from fuzz import TARGETS

_TOKEN = re.compile(rb'"[^"]*":?|[-+.\w]+|\[[^\[\]{}]*\]')


def mutate(words: list[bytes], data: bytes, max_size: int, seed: int) -> bytes:
    """Mostly swaps or adds whole keys and values, since a random byte seldom leaves JSON well formed."""
    chance = random.Random(seed)
    tokens = list(_TOKEN.finditer(data))
    if not tokens or chance.random() < 0.3:
        return bytes(atheris.Mutate(data, max_size))
    token = chance.choice(tokens)
    pool = words + [other[0] for other in tokens]
    key = chance.choice([word for word in pool if word.endswith(b":")] or [b'"":'])
    value = chance.choice([word for word in pool if not word.endswith(b":")])
    if token[0].endswith(b":"):
        choices = [key, key + value + b"," + token[0]]
    else:
        choices = [value, value, b"[" + token[0] + b"]", token[0] + b"," + value]
    return (data[: token.start()] + chance.choice(choices) + data[token.end() :])[:max_size]


def load_core(path: Path) -> None:
    """Makes this library `rawserve._core`. Its counters register with libFuzzer, so that is loaded first."""
    flags = sys.getdlopenflags()
    sys.setdlopenflags(flags | os.RTLD_GLOBAL)
    # libFuzzer looks for a custom mutator only while it is being loaded.
    importlib.import_module("atheris.custom_mutator")
    # Finding libFuzzer loaded, atheris would import a second copy of itself, whose globals clash with the first's.
    sys.modules["atheris.core_without_libfuzzer"] = importlib.import_module("atheris.core_with_libfuzzer")
    sys.setdlopenflags(flags)
    loader = importlib.machinery.ExtensionFileLoader("rawserve._core", str(path.resolve()))
    spec = importlib.machinery.ModuleSpec(loader.name, loader, origin=loader.path)
    sys.modules[loader.name] = core = importlib.util.module_from_spec(spec)
    loader.exec_module(core)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="keeps the corpus and the findings")
    parser.add_argument("--core", type=Path, help="a build of the core with coverage counters, from `make fuzz-core`")
    arguments = parser.parse_args()
    if arguments.core:
        load_core(arguments.core)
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
        # Memory grows by about 1 kB a run under atheris, and not without it. One large allocation is still a finding.
        "rss_limit_mb": 0,
        "malloc_limit_mb": 512,
        "max_len": 4096,
        "dict": words,
        "artifact_prefix": f"{folder}/",
        "print_final_stats": 1,
    }
    command = ["fuzz", str(corpus), *(f"-{name}={value}" for name, value in flags.items())]
    atheris.Setup(command, target.check, custom_mutator=partial(mutate, target.WORDS))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
