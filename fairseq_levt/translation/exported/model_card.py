"""Writes the README of an exported model, as a Hugging Face model card."""

import json

from fairseq_levt.translation.loaded_model import LoadedModel

_CARD = """\
---
library_name: fairseq-levt
pipeline_tag: translation
language: {languages}
---

# {source} to {target}

This is {family}, with {parameters:,} parameters and a vocabulary of {vocabulary:,}.
{work}{lengths}
`config.json` holds its decoding defaults.

## Use

```sh
fairseq-levt translate MODEL --input text.{source} --output text.{target}
```

```python
import fairseq_levt

print(fairseq_levt.load("MODEL").translate(["..."])[0].text)
```

`MODEL` is this folder. Neither way needs fairseq.
"""


def model_card(model: LoadedModel) -> str:
    edits = "It edits its source: each sentence is its own draft."
    lengths = f"\nThe longest source that it was trained on has {model.longest_source} tokens."
    return _CARD.format(
        languages=json.dumps(model.languages),
        source=model.languages[0],
        target=model.languages[1],
        family=model.family.options.family,
        parameters=sum(weight.numel() for weight in model.network.parameters()),
        vocabulary=len(model.target),
        work=edits if model.source_is_draft else "It takes one sentence at a time.",
        lengths=lengths if model.longest_source else "",
    )
