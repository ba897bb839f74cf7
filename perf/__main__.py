"""Print the measurements of several topics as one table. Run it on an idle machine, from the repo's root."""

import argparse
from importlib import import_module
from pathlib import Path

TOPICS = ("data", "importing", "gate", "attributors", "scoring", "probes")

parser = argparse.ArgumentParser(prog="python -m perf", description=__doc__)
parser.add_argument("--dataset", type=Path, required=True, help="OUT/fpdiag/lite, after `fpdiag run lite`")
parser.add_argument("--corpus", type=Path, required=True, help="the VCTK copy that it was built from")
parser.add_argument("--only", choices=TOPICS, action="append")
arguments = parser.parse_args()

print("| Work | Peer | fpdiag, s | Peer, s | Ratio | Notes |\n|---|---|---|---|---|---|")
for topic in arguments.only or TOPICS:
    for row in import_module(f"perf.{topic}").measure(arguments.dataset.resolve(), arguments.corpus.resolve()):
        peer_cells = (
            f"{row.peer_seconds:.2f} | {row.peer_seconds / row.ours_seconds:.1f}x" if row.peer_seconds else " | "
        )
        print(f"| {row.work} | {row.peer or ''} | {row.ours_seconds:.2f} | {peer_cells} | {row.note} |", flush=True)
