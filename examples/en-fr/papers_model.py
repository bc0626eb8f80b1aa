"""Writes a copy of a model with only the parts that the paper's Levenshtein Transformer has.

The copy has no first pass, no scorer and no marks for terms. Fine-tune it before you use it.
"""

import argparse
import dataclasses
from pathlib import Path

from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.translation.exported.folder import read_model, write_model
from fairseq_levt.translation.opening import locate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="an exported model with a first pass, such as en-fr")
    parser.add_argument("out", type=Path, help="a new folder")
    args = parser.parse_args()
    model = read_model(locate(args.model), "cpu")
    config = dataclasses.replace(
        model.network.config, ctc=False, ctc_layers=0, scorer_layers=0, learns_terms=False
    )
    network, weights = LevenshteinNetwork(config), model.network.state_dict()
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    args.out.mkdir(parents=True)
    # The stored settings were tuned for the first pass.
    copy = dataclasses.replace(model, config=config, modules=lambda: network, decoding={})
    write_model(copy, args.out)


if __name__ == "__main__":
    main()
