"""One timed `Spec.fit`, run as a script by `loadtest.csv_speed` with a source tree on `PYTHONPATH`.

Arguments: a spec as JSON, the data, and the file to write the result to. It imports nothing from `loadtest`, because
the other tree has its own.
"""

import json
import sys
import time
from pathlib import Path

import rawmodel as rm


def main(spec_file: str, data: str, out: str) -> None:
    spec = rm.Spec.from_dict(json.loads(Path(spec_file).read_text()))
    start, cpu_start = time.perf_counter(), time.process_time()
    features = spec.fit(data)
    result = {
        "seconds": time.perf_counter() - start,
        "cpu_seconds": time.process_time() - cpu_start,
        "package": rm.__file__,
        "vocabularies": {name: list(keys) for name, keys in features.vocabularies.items()},
    }
    Path(out).write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
