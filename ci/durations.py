"""Updates the bundled durations, which order and split a run, from run records: python ci/durations.py RUN.json..."""

import json
import sys
from pathlib import Path

from compilezoo.files import write_atomically
from compilezoo.results.record import RunRecord
from compilezoo.runner.schedule import BUNDLED_DURATIONS, Durations

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    results = [result for path in sys.argv[1:] for result in RunRecord.read(Path(path)).results]
    table = Durations.bundled().updated(results).model_dump()
    write_atomically(BUNDLED_DURATIONS, json.dumps(table, indent=0, sort_keys=True) + "\n")
