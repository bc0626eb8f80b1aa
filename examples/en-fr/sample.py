"""Sample English sentences from a language model, for the teacher to translate.

Europarl has one topic and one style. GPT-2 writes news, stories, manuals and chat, and its text
need not be true to be worth translating.
"""

import argparse
import collections
import random
import re
from collections.abc import Iterator
from pathlib import Path

import sentencex
from cleaning import tidy_english
from shards import lines
from tqdm import tqdm

TOKENS = 128  # in a sample
FROM_OPENING, FROM_TOPIC = 0.3, 0.25  # shares of the samples; the others start from nothing
ODD = re.compile(r"[^\w .,;:!?'\"()%$€£&/+#@*°-]|_|http|www\.|(.)\1{3}|\w{24}|[^\x00-\u017f€]")


def is_sound(text: str) -> bool:
    """Tell whether a tidied text looks like ordinary English, and does not repeat itself."""
    words = text.lower().split()
    if not 0 < len(words) <= 70 or ODD.search(text) or text.isupper():
        return False
    quotes, triples = text.count('"'), list(zip(words, words[1:], words[2:], strict=False))
    return (
        sum(map(str.isalpha, text)) >= 0.6 * len(text)
        and (quotes == 1 or quotes % 2 == 0)
        and text.count("(") == text.count(")")
        and len(set(triples)) >= len(triples) - 1
        and (text[0].isalnum() or text[0] in '"($')
    )


def sentences(sample: str) -> Iterator[str]:
    """Yield the sound sentences of a sample, except for the last one, which may be cut off."""
    found = [s for line in sample.split("\n") for s in sentencex.segment("en", line) if s.strip()]
    return filter(is_sound, map(tidy_english, found[:-1]))


def samples(name: str, topics: list[str], seed: int) -> Iterator[str]:
    """Yield the texts that the model `name` writes, without end."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    has_gpu, draw = torch.cuda.is_available(), random.Random(seed)
    torch.manual_seed(seed)
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float16" if has_gpu else "float32")
    model.to("cuda" if has_gpu else "cpu")
    openings = [x.replace("\\n", "\n") for x in lines(Path(__file__).with_name("openings.txt"))]
    shares = FROM_OPENING, FROM_TOPIC, 1 - FROM_OPENING - FROM_TOPIC
    while True:
        kinds = draw.choices([openings, topics or [""], [""]], shares, k=1024 if has_gpu else 16)
        starts = [tokenizer.eos_token + draw.choice(kind) for kind in kinds]
        outputs = model.generate(
            **tokenizer(starts, padding=True, return_tensors="pt").to(model.device),
            do_sample=True,
            temperature=0.95,
            min_p=0.002,
            top_k=0,
            max_new_tokens=TOKENS,
            pad_token_id=tokenizer.eos_token_id,
        )
        yield from tokenizer.batch_decode(outputs, skip_special_tokens=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("model", help="a causal language model's name or folder")
    add("count", type=int, help="different sentences to write")
    add("--topics", type=Path, help="a file of words and sentences for some samples to start from")
    add("--seed", type=int, default=1)
    args = parser.parse_args()
    texts = samples(args.model, list(lines(args.topics)) if args.topics else [], args.seed)
    seen: collections.Counter[str] = collections.Counter()
    with tqdm(total=args.count, unit=" sentences", mininterval=5) as progress:
        while len(seen) < args.count:
            seen.update(sentences(next(texts)))
            progress.update(len(seen) - progress.n)
    for text, count in seen.items():
        # Everyday short phrases keep some of their weight.
        print(f"{text}\n" * (min(count, 3) if len(text) < 25 else 1), end="")


if __name__ == "__main__":
    main()
