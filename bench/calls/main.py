"""Runs the named pieces of work, or all of them."""

import os
import re
import sys
from pathlib import Path

import rates
import report
import signing
import strain
import works

WORKS = {
    work.__name__: work
    for work in (
        *(rates.pandas, rates.standard_modules, rates.time_server, rates.node_server, rates.cat),
        *(works.warm_call, works.gateway, works.cold_start),
        *(signing.signed_request, signing.signed_upload),
        *(strain.burst, strain.overload, strain.scaling),
    )
}
DOCS = Path(__file__).parents[2] / "docs"


def main(names: list[str]) -> int:
    if not set(names) <= set(WORKS):
        sys.exit(f"usage: bench/calls/run [WORK...], where the works are: {' '.join(WORKS)}")
    if os.geteuid() != 0:
        sys.exit("run this as root: runc and gVisor need it, and so does reading the enclave's memory map")
    rows: list[report.Row] = []
    for name in names or WORKS:
        for row in WORKS[name]():
            print(row, flush=True)
            rows.append(row)
    if not names:
        page = DOCS / "performance.md"
        between_marks = r"(?s)(?<=<!-- measured -->\n).*(?=\n<!-- end -->)"
        page.write_text(re.sub(between_marks, report.tables(rows), page.read_text()))
        (DOCS / "performance.svg").write_text(report.chart(rows))
    return 0 if all(row.met for row in rows) else 1


sys.exit(main(sys.argv[1:]))
