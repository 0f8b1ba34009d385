"""Prints the comparison table, in Markdown."""

import argparse
import warnings

from benchmarks import in_memory, processes
from benchmarks.harness import Timings, format_duration, run_workload


def format_row(name: str, timings: Timings) -> str:
    ranked_peers = sorted(timings.peer_seconds.items(), key=lambda item: item[1])
    fastest_cells = [""] * 3
    if ranked_peers:
        peer, seconds = ranked_peers[0]
        fastest_cells = [peer, format_duration(seconds), f"{seconds / timings.leastwise_seconds:.2f}×"]
    other_peers = [f"{peer} {format_duration(seconds)}" for peer, seconds in ranked_peers[1:]] + timings.excluded_peers
    limit = format_duration(timings.limit_seconds) if timings.limit_seconds else ""
    cells = [name, format_duration(timings.leastwise_seconds), *fastest_cells, limit, "; ".join(other_peers)]
    return f"| {' | '.join(cells)} |"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("words", nargs="*", help="run only the workloads whose names contain one of these")
parser.add_argument("--ours", action="store_true", help="skip the peers")
args = parser.parse_args()
warnings.simplefilter("ignore")

print("| Workload | leastwise | Fastest peer | Its time | Ratio | Limit | Other peers |\n|---|--:|---|--:|--:|--:|---|")
for name, build_workload in (in_memory.WORKLOADS | processes.WORKLOADS).items():
    if args.words and not any(word in name for word in args.words):
        continue
    workload = build_workload()
    timings = run_workload(workload._replace(peers={}) if args.ours else workload)
    del workload  # frees its data before the next one is built
    print(format_row(name, timings), flush=True)
