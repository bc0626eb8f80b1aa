"""Loads damaged copies of the stored exports, with a runtime that was built with a sanitizer.

Usage: fuzz_folders LIBRARY SCRATCH_FOLDER ROUNDS. It counts those refused, and those that ran.
"""

import random
import shutil
import sys
from pathlib import Path

import fairseq_levt
from fairseq_levt.ops.runtime import engine
from tests.damage import damage_folder

STORED = Path(__file__).parent.parent / "stored"
FOLDERS = [
    *("exported-v1/model", "exported-v1/first_pass", "exported-v2/fast", "exported-v2/float"),
    "pretrained-v1/exported",
]


def main(library, scratch, rounds):
    engine.built_library = lambda _: library
    refused = 0
    for seed in range(int(rounds)):
        draw, folder = random.Random(seed), Path(scratch, "damaged")
        shutil.copytree(STORED / (name := draw.choice(FOLDERS)), folder)
        print(seed, name, damage_folder(folder, draw), flush=True)
        try:
            translator = fairseq_levt.load(folder, device="cpu", threads=1)
            translator.translate(["forty two"], ["zwei vierzig"])
            if not name.startswith("pretrained"):
                translator.translate(["three hundred", "seven"], terms=[None, ["acht"]])
        except fairseq_levt.LevtError:
            refused += 1
        shutil.rmtree(folder)
    print(refused, int(rounds) - refused)


if __name__ == "__main__":
    main(*sys.argv[1:])
