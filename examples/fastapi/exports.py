"""A slow export. `taskyard dev exports:app` runs it, and web.py offers it to a browser."""

import csv
import tempfile
import time

import taskyard

app = taskyard.App()


@app.task(queue="exports", timeout=600)
def export(rows: int) -> int:
    task = taskyard.current()
    with tempfile.NamedTemporaryFile("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["order", "cents"])
        for order in range(1, rows + 1):
            time.sleep(0.01)  # Stands for a slow query.
            writer.writerow([order, order * 199])
            task.progress(order, rows, "writing orders")
        file.flush()
        task.upload(file.name, "orders.csv")
    return rows
