"""Takes the README's picture of the HTML report: python ci/picture.py RUN.json PICTURE.png"""

import sys
import tempfile
from pathlib import Path

from compilezoo.files import write_atomically
from compilezoo.registry.loading import load_registry
from compilezoo.reports.html import html_page
from compilezoo.results.record import RunRecord

sys.path.append(str(Path(__file__).parents[1] / "tests" / "harness_tests" / "support"))
from browser import headless_browser

if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder, headless_browser() as page:
        write_atomically(
            report := Path(folder, "report.html"), html_page(RunRecord.read(Path(sys.argv[1])), load_registry())
        )
        page.driver.set_window_size(1100, 800)
        page.open(report, "model=MistralForCausalLM")
        page.driver.save_screenshot(sys.argv[2])
