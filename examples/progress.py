"""progress.py NAME UPDATES: copies a training's log, and shows how far it is and the time left."""

import re
import sys

from tqdm import tqdm

bar = None
for line in sys.stdin:
    print(line, end="", flush=True)
    if found := re.search(r"train_inner .* num_updates=(\d+)", line):
        done = int(found[1])
        # A resumed run's earlier updates must not count toward the rate.
        bar = bar or tqdm(
            desc=sys.argv[1], total=int(sys.argv[2]), initial=done, unit=" updates", mininterval=5
        )
        bar.update(done - bar.n)
if bar:
    bar.close()
