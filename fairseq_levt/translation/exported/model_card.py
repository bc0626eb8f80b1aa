"""Writes the README of an exported model, as a Hugging Face model card."""

import json
from typing import NamedTuple

from fairseq_levt.translation.loaded_model import LoadedModel

_CARD = """\
---
library_name: fairseq-levt
pipeline_tag: {task}
language: {languages}
{license}---

# {title}

This is {family}, with {parameters:,} parameters and a vocabulary of {vocabulary:,}.
{work}{lengths}
`config.json` holds its decoding defaults.

## Use

```sh
{command}
```

```python
import fairseq_levt

print(fairseq_levt.load("MODEL").translate(["..."])[0].text)
```

`MODEL` is this folder. Neither way needs fairseq.

## Terms

{terms}
"""
_NO_TERMS = "The terms of its training data are not recorded. They may limit how it can be used."


class Terms(NamedTuple):
    """What a model may be used for."""

    license: str | None = None
    of_data: str | None = None


NO_TERMS = Terms()


def model_card(model: LoadedModel, terms: Terms) -> str:
    source, target = model.languages
    command = f"fairseq-levt translate MODEL --input text.{source} --output text.{target}"
    edits = "It edits its source: each sentence is its own draft."
    lengths = f"\nThe longest source that it was trained on has {model.longest_source} tokens."
    return _CARD.format(
        languages=json.dumps([target] if model.source_is_draft else [source, target]),
        license=f"license: {json.dumps(terms.license)}\n" if terms.license else "",
        task="text-generation" if model.source_is_draft else "translation",
        title="A proofreader" if model.source_is_draft else f"{source} to {target}",
        command="fairseq-levt check MODEL FILE..." if model.source_is_draft else command,
        terms=terms.of_data or _NO_TERMS,
        family=model.family.options.family,
        parameters=sum(weight.numel() for weight in model.network.parameters()),
        vocabulary=len(model.target),
        work=edits if model.source_is_draft else "It takes one sentence at a time.",
        lengths=lengths if model.longest_source else "",
    )
