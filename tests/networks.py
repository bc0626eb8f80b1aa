"""Small untrained networks and vocabularies."""

from dataclasses import replace

import torch
from torch.nn.utils.rnn import pad_sequence

from fairseq_levt.decoding import levenshtein
from fairseq_levt.decoding.levenshtein.backend import language_tables
from fairseq_levt.decoding.levenshtein.rules import SharedRules
from fairseq_levt.decoding.start import Mode, Start
from fairseq_levt.decoding.state import State
from fairseq_levt.decoding.trained import from_modules
from fairseq_levt.models.config import StackConfig
from fairseq_levt.models.levenshtein.config import LevenshteinConfig
from fairseq_levt.models.levenshtein.network import LevenshteinNetwork
from fairseq_levt.text.subwords.subword_info import SubwordInfo
from fairseq_levt.text.symbols import BOS, EOS, PAD

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
PIECES = [*SPECIAL, *"▁a ▁b ▁c ▁d ▁e ▁f ▁ ▁( x y z a . , ) <0xC5> <0xBD>".split()]
SUBWORDS = [*SPECIAL, *"a b c d e f g h x@@ y@@ z@@ w@@ . , ) i madeupword0000".split()]
SUBWORD_INFO = SubwordInfo(PIECES)
_SIZES = {"layers": 2, "width": 24, "ffn_width": 37, "heads": 3, "max_positions": 65}


def ids(text, symbols=PIECES):
    return [symbols.index(symbol) for symbol in text.split()]


def padded(rows):
    tensors = [torch.tensor(row, dtype=torch.long) for row in rows]
    return pad_sequence(tensors, batch_first=True, padding_value=PAD)


def sources(rows):
    return padded([[*row, EOS] for row in rows])


def other_network(kind, config, stack=(), encoder=(), seed=0, **settings):
    """Of another family than the Levenshtein Transformer."""
    torch.manual_seed(seed)
    encoder = StackConfig(**_SIZES | dict(encoder))
    decoder = StackConfig(**_SIZES | dict(stack))
    sizes = {"source_vocabulary": len(PIECES), "target_vocabulary": len(PIECES)}
    built = kind(config(encoder=encoder, decoder=decoder, **sizes, **settings)).eval()
    with torch.no_grad():
        for parameter in built.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    return built


def network(seed=0, stack=None, vocabulary=None, noise=0.1, **config):
    """Its weights are large enough to give varied edits, and it inserts a few words at a time."""
    torch.manual_seed(seed)
    vocabulary = vocabulary or len(PIECES)
    stack = StackConfig(**_SIZES | (stack or {}))
    defaults = {"encoder": stack, "decoder": stack, "exits": (2, 2, 2)}
    sizes = {"source_vocabulary": vocabulary, "target_vocabulary": vocabulary}
    built = LevenshteinNetwork(LevenshteinConfig(**defaults | sizes | config)).eval()
    with torch.no_grad():
        for parameter in built.parameters():
            parameter += noise * torch.randn_like(parameter)
        # Channel 0 of the states becomes a constant, which gives the placeholder head a bias.
        last = [layer.ffn_norm for layer in built.layers]
        for norm in [built.norm] if built.config.decoder.pre_norm else last:
            norm.weight[0], norm.bias[0] = 0, 1
        built.placeholder_head.weight[:, 0] = torch.tensor([2.5, 0, 0, 0] + [-20] * 252)
    return built


def decoder_of(family, networks, subword_info=SUBWORD_INFO, **settings):
    models = list(map(from_modules, networks))
    return family.decoder(models, subword_info, family.options(**settings))


def levenshtein_decoder(networks, subword_info=SUBWORD_INFO, **settings):
    return decoder_of(levenshtein.FAMILY, networks, subword_info, **settings)


def shared_rules(options, subword_info=SUBWORD_INFO, has_first_pass=True):
    tables = language_tables(subword_info, options, has_first_pass=has_first_pass, can_copy=True)
    return SharedRules(tables, options, threads=1)


def state_of(rows, limit=50, threshold=0.0):
    """With a threshold, the rows are drafts."""
    details = {"limit": limit, "mode": Mode(threshold > 0), "threshold": threshold}
    return State.of([Start([], [BOS, *row, EOS], [], **details) for row in rows])


def decode(decoder, batch, requests, nbest=None):
    """Decode the requests for a batch of `sources`."""
    rows = ([token for token in row if token not in (PAD, EOS)] for row in batch.tolist())
    pairs = zip(requests, rows, strict=True)
    return decoder.decode([replace(request, source=source) for request, source in pairs], nbest)
