"""``python -m benchmarks [TABLE[:FILTER]...]``, as in ``python -m benchmarks ops:conv host``."""

import sys

from tabulate import tabulate

from benchmarks import commands, frames, growth, host, ops, ports

TABLES = {"ops": ops, "ports": ports, "frames": frames, "host": host, "commands": commands, "growth": growth}

if __name__ == "__main__":
    for wanted in sys.argv[1:] or TABLES:
        name, _, only = wanted.partition(":")
        if name not in TABLES:
            sys.exit(f"there is no table {name!r}; choose from {', '.join(TABLES)}")
        rows = TABLES[name].rows([job for job in TABLES[name].JOBS if only in job])
        print(tabulate(rows, TABLES[name].HEADERS, "github", disable_numparse=True), end="\n\n", flush=True)
