"""Turns a SQLite table of orders into a CSV report, and says how far it is.

The payload is optional: {"month": "2026-03"} exports one month. The table is
orders(id, day, customer, cents) in the file $DATABASE, or else a made-up sample.
"""

import csv
import json
import os
import re
import sqlite3
import sys
import time
from pathlib import Path

SAMPLE = """
CREATE TABLE orders AS
WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 36500)
SELECT id, date('2026-01-01', ((id - 1) / 100) || ' days') AS day,
       'customer-' || (id * 7 % 400) AS customer, 500 + id * 7919 % 20000 AS cents
FROM n
"""
STEPS = 20
BAD_PAYLOAD = 2  # Among the kind's permanent_exit_codes, so the task is not tried again.


def connect() -> sqlite3.Connection:
    if path := os.environ.get("DATABASE"):
        return sqlite3.connect(f"{Path(path).resolve().as_uri()}?mode=ro", uri=True)
    database = sqlite3.connect(":memory:")
    database.execute(SAMPLE)
    return database


def read_month() -> str:
    """The month that the payload asks for, or "" for all."""
    try:
        month: str = json.loads(sys.stdin.buffer.read() or "{}").get("month", "")
        if re.fullmatch(r"(\d{4}-(0[1-9]|1[0-2]))?", month):
            return month
    except (ValueError, AttributeError, TypeError):
        pass
    print('the payload must look like {"month": "2026-03"}', file=sys.stderr)
    sys.exit(BAD_PAYLOAD)


def main() -> None:
    month = read_month()
    database = connect()
    matching, values = "FROM orders WHERE day LIKE ?", [f"{month}%"]
    (total,) = database.execute(f"SELECT count(*) {matching}", values).fetchone()
    orders = database.execute(f"SELECT id, day, customer, cents {matching} ORDER BY id", values)
    print(f"exporting {total} orders")

    done = revenue = 0
    path = Path(os.environ["TASKYARD_FILES"], "orders.csv")
    with path.open("w", newline="", encoding="utf-8") as file:
        report = csv.writer(file)
        report.writerow(["id", "day", "customer", "cents"])
        while rows := orders.fetchmany(min(total // STEPS + 1, 10_000)):
            report.writerows(rows)
            done += len(rows)
            revenue += sum(row[3] for row in rows)
            print(f"::progress {done}/{total} orders up to {rows[-1][1]}")
            time.sleep(float(os.environ.get("PAUSE", "0")))

    result = {"orders": done, "revenue_cents": revenue}
    Path(os.environ["TASKYARD_RESULT"]).write_text(json.dumps(result))


if __name__ == "__main__":
    main()
