"""Redraw a judge card in docs/evidence/judges.md. Needs Playwright and Chromium.

python scripts/judge_cards.py builtin
python scripts/judge_cards.py smollm2
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from evenhand import StressSettings, stress_judges

IMAGES = Path(__file__).parent.parent / "docs" / "images"
CARDS = {"builtin": ("builtin", 200), "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 20)}


def main(card: str) -> None:
    judge, sample = CARDS[card]
    stress = stress_judges([judge], settings=StressSettings(sample=sample))
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1000, "height": 600})
        page.goto((stress.run / "report.html").resolve().as_uri())
        page.screenshot(path=IMAGES / f"judge-card-{card}.png", full_page=True)
    print(*(finding.text for finding in stress.findings), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1] not in CARDS:
        sys.exit(__doc__)
    main(sys.argv[1])
