"""Prints a task for each of 2,000 made-up contacts, as children of the task PARENT.

    python3 rows.py PARENT | taskyard submit --file -
"""

import json
import sys

parent = sys.argv[1]
for number in range(1, 2001):
    contact = {"id": number, "email": f"contact-{number}@example.com"}
    task = {
        # An id of our own makes it safe to run this again after an interruption.
        "id": f"{parent}:{number}",
        "kind": "contact",
        "parent_id": parent,
        "payload": {"json": contact},
    }
    print(json.dumps(task))
