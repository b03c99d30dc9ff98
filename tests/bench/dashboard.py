"""Times the dashboard's pages over a large audit trail, and prints Markdown.

Usage: . tests/tools.sh && python tests/bench/dashboard.py [--rows 1000000] [--subjects 5000]

The trail is written straight into SQLite. A subject is one combination of user, client, server, tool and
outcome; a few are common and most are rare. Half of the entries are from the last day, which the chart
covers. Each time is for a whole request by an admin, who sees every user's entries. There is no peer.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import sys
import time
from contextlib import closing
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])
from accounts.people import new_user  # noqa: E402
from harness import Broker  # noqa: E402
from harness.environment import built_programs  # noqa: E402
from harness.stack import Gateway  # noqa: E402

HOUR = 3_600_000_000


def subject(number, owners):
    owner_id, user = owners[number % len(owners)]
    outcome = "ok" if number % 11 else "unavailable"
    place = {"device": f"laptop-{user}", "server": f"server{number % 23}", "action": "tools/call"}
    who = {"user": user, "owner": user, "token": "Claude", "client": "claude-ai"}
    shown = {**who, **place, "name": f"tool{number}x", "outcome": outcome}
    details = json.dumps({"kind": "call", "owner_id": owner_id, **shown}, separators=(",", ":"))
    return number, owner_id, outcome != "ok", " ".join(shown.values()).lower(), details


def fill(path, rows, subjects):
    now, chance = time.time_ns() // 1000, random.Random(1)
    ages = (chance.randrange((24 if n % 2 else 24 * 60) * HOUR) for n in range(rows))
    picks = chance.choices(range(subjects), [1 / (rank + 1) for rank in range(subjects)], k=rows)
    entries = sorted(
        (now - age, pick, chance.randrange(500_000)) for age, pick in zip(ages, picks, strict=True)
    )
    with closing(sqlite3.connect(path, timeout=60)) as database, database:
        owners = database.execute("SELECT id, name FROM users").fetchall()
        owners += [(f"id{n}", f"person{n}") for n in range(49)]
        database.executemany("INSERT INTO audit VALUES (?, ?, ?, 1)", entries)
        database.executemany(
            """INSERT INTO audit_subjects VALUES (?1, ?2, 'call', ?3,
                   (SELECT COALESCE(MAX(at), 0) FROM audit WHERE subject = ?1), ?4, ?5)""",
            (subject(number, owners) for number in range(subjects)),
        )
        database.execute(
            """INSERT INTO audit_hours SELECT subject, at - at % ?1, COUNT(*), SUM(failed), SUM(micros)
               FROM audit JOIN audit_subjects ON id = subject
               WHERE kind = 'call' AND at > ?2 GROUP BY 1, 2""",
            [HOUR, now - 25 * HOUR],
        )
        database.execute(
            "REPLACE INTO audit_days SELECT subject, at - at % ?, COUNT(*) FROM audit GROUP BY 1, 2",
            [24 * HOUR],
        )
    return now


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--subjects", type=int, default=5000)
    args = parser.parse_args()
    with Broker(built_programs("release")) as broker:
        gateway = Gateway(broker)
        _, admin = new_user(gateway, "--admin")
        now = fill(gateway.data / "gateway.db", args.rows, args.subjects)
        pages = {
            "Servers, with the day's totals": "/",
            "Audit": "/audit",
            "Audit, a month back": f"/audit?until={now - 720 * HOUR}",
            "Errors only": "/audit?show=errors",
            "A word in every entry": "/audit?q=claude",
            "Two words": "/audit?q=person7+server3",
            "A rare tool": f"/audit?q=tool{args.subjects - 1}x",
            "A word in no entry": "/audit?q=absent",
        }
        print(f"| {args.rows:,} entries, {args.subjects:,} subjects | Rows | Median | Slowest of 20 | CPU |")
        print("|---|---|---|---|---|")
        for name, path in pages.items():
            before = sum(gateway.process.cpu_times()[:2])
            replies = [admin.get(path).raise_for_status() for _ in range(20)]
            cpu = (sum(gateway.process.cpu_times()[:2]) - before) * 1000 / len(replies)
            times = [reply.elapsed.total_seconds() * 1000 for reply in replies]
            rows, median = len(re.findall("<time", replies[0].text)), statistics.median(times)
            print(f"| {name} | {rows} | {median:.1f} ms | {max(times):.1f} ms | {cpu:.0f} ms |")

        started = time.perf_counter()
        lines = gateway.admin("audit", timeout=600).count("\n") + 1
        print(f"\nExporting {lines:,} entries took {time.perf_counter() - started:.1f} s.")


if __name__ == "__main__":
    main()
