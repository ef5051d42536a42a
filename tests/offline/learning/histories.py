"""Made-up click histories, in which the truth is planted."""

import csv
import random

from tests.offline.learning.clicks import DAY, NOW
from tests.offline.learning.office import ASKED, TEAMS


def write_history(path, rows, header=("time", "session", "query", "doc_id")):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def office_rows(count=900, sureness=0.9, days=30):
    """Users mostly choose their topic's team. A tenth of them word the query in a way of their own."""
    rng = random.Random(0)
    for number in range(count):
        text, team = rng.choice([*ASKED.values()])
        text += f" {rng.choice(['for', 'in', 'by'])} room {number}" if rng.random() < 0.1 else ""
        chosen = team if rng.random() < sureness else rng.choice(TEAMS)
        yield int(NOW + number * days * DAY / count), f"visitor {number}", text, chosen
