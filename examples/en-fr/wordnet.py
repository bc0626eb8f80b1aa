"""Read English text from WordNet, which has the everyday words that other text lacks."""

import random
import re
from collections.abc import Iterator
from pathlib import Path

from reporting import capital

PARTS_OF_SPEECH = ("adj", "adv", "noun", "verb")


def entries(folder: Path, kind: str) -> Iterator[str]:
    """Yield the lines of the `data` or the `index` files, without the licence that starts them."""
    for part in PARTS_OF_SPEECH:
        text = (folder / f"{kind}.{part}").read_text(encoding="latin-1")
        yield from (line for line in text.splitlines() if not line.startswith(" "))


def read(folder: Path, draw: random.Random) -> tuple[list[str], list[str]]:
    """Return texts to translate, and topics for a language model to start from.

    The texts are the examples, most definitions, and the words that occur in WordNet's corpus.
    """
    texts, topics = [], []
    for line in entries(folder, "data"):
        gloss = line.partition("|")[2].strip().replace("`", "'")
        for example in re.findall(r'"([^"]+)"', gloss):
            if example.count(" ") >= 3:
                example = capital(example) + "." * (example[-1] not in ".?!")
                topics.append(example)
            texts.append(example)
        if draw.random() < 0.6:
            definition = gloss.partition(";")[0].strip()
            texts.append(capital(definition) if draw.random() < 0.5 else definition)
    for line in entries(folder, "index"):
        word, part, senses, pointers, *rest = line.split()
        word, is_attested = word.replace("_", " "), rest[int(pointers) + 1] != "0"
        if is_attested and word.replace(" ", "").isalpha() and len(word) > 2:
            texts += [word, capital(word)]
        if part == "n" and word.isalpha() and (is_attested or senses != "1"):
            topics.append(f"The {word}")
    return list(dict.fromkeys(texts)), [topic for topic in topics if len(topic) < 90]
