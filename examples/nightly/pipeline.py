"""The steps of a nightly pipeline: extract, three transforms, load, and a report.

The label `step` says which to run, and `due` for which night. To show a retry, by-region fails the
first time.
"""

import csv
import json
import os
import random
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

LABELS = json.loads(os.environ["TASKYARD_LABELS"])
INPUTS = Path(os.environ["TASKYARD_INPUTS"])
FILES = Path(os.environ["TASKYARD_FILES"])
SALES = 5000


def extract() -> dict[str, int]:
    """Makes up the night's sales."""
    chance = random.Random(LABELS["due"])
    with (FILES / "sales.csv").open("w", newline="") as file:
        sales = csv.writer(file)
        sales.writerow(["product", "region", "hour", "cents"])
        for done in range(1, SALES + 1):
            product = chance.choice(["tea", "coffee", "cocoa"])
            region = chance.choice(["north", "south", "east", "west"])
            sales.writerow([product, region, chance.randrange(24), chance.randrange(200, 900)])
            if done % 500 == 0:
                print(f"::progress {done}/{SALES}")
    return {"sales": SALES}


def transform(column: str) -> dict[str, int]:
    """Totals the sales by one column."""
    if column == "region" and os.environ["TASKYARD_ATTEMPT"] == "1":
        sys.exit("the list of regions is not ready")
    totals: Counter[str] = Counter()
    with (INPUTS / "extract/files/sales.csv").open(newline="") as file:
        for sale in csv.DictReader(file):
            totals[sale[column]] += int(sale["cents"])
    return totals


def load() -> dict[str, int]:
    """Puts every transform's totals in one database."""
    rows = [
        (step.name, name, cents)
        for step in sorted(INPUTS.iterdir())
        for name, cents in json.loads((step / "result").read_text()).items()
    ]
    with closing(sqlite3.connect(FILES / "totals.db")) as database, database:
        database.execute("CREATE TABLE totals (breakdown TEXT, name TEXT, cents INTEGER)")
        database.executemany("INSERT INTO totals VALUES (?, ?, ?)", rows)
    return {"rows": len(rows)}


def report() -> dict[str, int]:
    """Says how each step ended, whether or not it succeeded."""
    states: Counter[str] = Counter()
    with (FILES / "report.txt").open("w", encoding="utf-8") as file:
        for step in sorted(INPUTS.iterdir()):
            task = json.loads((step / "task.json").read_bytes())
            state = task["state"].removeprefix("STATE_").lower()
            states[state] += 1
            why = task.get("failure", {}).get("message", "").split()
            print(f"{step.name}: {state}", *why, file=file)
    return states


def main() -> None:
    step = LABELS["step"]
    if step.startswith("by-"):
        result = transform(step.removeprefix("by-"))
    else:
        result = {"extract": extract, "load": load, "report": report}[step]()
    Path(os.environ["TASKYARD_RESULT"]).write_text(json.dumps(result, sort_keys=True))


if __name__ == "__main__":
    main()
