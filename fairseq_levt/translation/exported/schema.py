"""The JSON Schema of an exported model's config.json, and the rules that relate its values.

The schema follows from the family's config class and from the declared decoding options.
"""

import dataclasses
import difflib
import functools
import json
import operator
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import fastjsonschema

from fairseq_levt.decoding.declaration import Option
from fairseq_levt.decoding.family import Family
from fairseq_levt.decoding.options import DECODING_OPTIONS
from fairseq_levt.decoding.options.levenshtein import FIRST_PASS
from fairseq_levt.errors import LevtError
from fairseq_levt.files.tokenizers import TOKENIZER_FILES
from fairseq_levt.models.config import NetworkConfig, StackConfig
from fairseq_levt.models.levenshtein.config import Head, LevenshteinConfig
from fairseq_levt.models.pretrained.config import PretrainedConfig
from fairseq_levt.text.symbols import TOKEN_BITS, UNK

Schema = dict[str, Any]

_DRAFT = "http://json-schema.org/draft-04/schema"  # Later drafts take 2.0 for an integer.
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string"}
_TYPE_NAMES = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "a string",
    "array": "a list",
    "object": "an object",
    "null": "null",
}
_MAX_QUOTED = 60  # characters of a bad value in a message
_MAX_LAYERS = 1000
_MAX_POSITIONS = 1 << 18  # Their embeddings are computed, so no stored weight bounds them.


def _between(low: float, high: float) -> Schema:
    return {"minimum": low, "maximum": high}


def _for_each_head(low: int, high: int) -> Schema:
    items = {"type": "integer", **_between(low, high)}
    return {"items": items, "minItems": len(Head), "maxItems": len(Head)}


# What a field of a network's config must satisfy, beyond its type.
_LIMITS: dict[str, Schema] = {
    "layers": _between(1, _MAX_LAYERS),
    **dict.fromkeys(("ctc_layers", "scorer_layers"), _between(0, _MAX_LAYERS)),
    "exits": _for_each_head(1, _MAX_LAYERS),
    "decoders": _for_each_head(0, len(Head) - 1),
    "activation": {"enum": ["relu", "gelu"]},
    "softmaxes": _between(1, 64),
    **dict.fromkeys(("width", "ffn_width", "heads"), _between(1, 1 << 20)),
    **dict.fromkeys(("max_positions", "positions"), _between(2, _MAX_POSITIONS)),
    **dict.fromkeys(("source_vocabulary", "target_vocabulary"), _between(UNK + 1, TOKEN_BITS)),
    **dict.fromkeys(("dropout", "attention_dropout", "activation_dropout"), _between(0, 1)),
    "norm_epsilon": _between(0, 1),
}


class BadSetting(LevtError):
    """A key of config.json has a wrong value. The reader of the folder adds the file's path."""

    @classmethod
    def of(cls, key: str, value: Any, advice: str) -> "BadSetting":
        return cls(f"`{key}` is {quoted(value)}; {advice}.")


def quoted(value: Any) -> str:
    """Write a value as it stands in a JSON file, on one short line."""
    text = json.dumps(value)
    return text if len(text) <= _MAX_QUOTED else f"{text[:_MAX_QUOTED]}..."


def check_config(config: Mapping[str, Any], family: Family) -> NetworkConfig:
    """Check the contents of a config.json, and return the config of its network."""
    assert family.config
    try:
        _validate(config, family.config)
    except fastjsonschema.JsonSchemaValueException as error:
        raise _explained(error) from None
    network = _from_json(family.config, config["network"])
    for key, holds, advice in _rules(network):
        if not holds:
            raise BadSetting.of(f"network.{key}", operator.attrgetter(key)(network), advice)
    for name, value in config["decoding"].items():
        try:
            if value != DECODING_OPTIONS[name].default and not getattr(network, "ctc", False):
                DECODING_OPTIONS.refuse_if_needing(FIRST_PASS, {name: value})
            family.options.from_settings({}, {name: value})
        except LevtError as error:
            raise BadSetting(f"`decoding.{name}` is a bad decoding default: {error}") from None
    return network


def _validate(config: Mapping[str, Any], config_class: Any) -> None:
    """A validator that says what is wrong takes much longer to build, so it comes second."""
    try:
        _validator(config_class, explains=False)(config)
    except fastjsonschema.JsonSchemaValueException:
        _validator(config_class, explains=True)(config)


@functools.cache
def _validator(config_class: type[NetworkConfig], *, explains: bool) -> Callable[[Any], Any]:
    strings = {"type": "array", "items": {"type": "string"}}
    language = {"type": "string", "pattern": r"^[^\x00-\x1f/\ud800-\udfff]+$"}
    options = {
        k: _option_schema(option) for k, option in DECODING_OPTIONS.items() if option.keyword
    }
    required: dict[str, dict[str, Any]] = {
        "library_name": {"type": "string"},
        "format_version": {"type": "integer"},
        "family": {"type": "string"},
        "source_language": language,
        "target_language": language,
        "tokenizer": {"enum": [*TOKENIZER_FILES, None]},
        "vocabulary_digest": {"type": "string"},
        "source_is_draft": {"type": "boolean"},
        "longest_source": {"type": ["integer", "null"], **_between(0, 1e9)},
        "decoding": _object({}, options),
        "network": _type_schema(config_class),
    }
    optional: dict[str, dict[str, Any]] = {
        "halting": {"type": "boolean"},
        "written_by": {"type": "string"},
        "protect": _object({"kinds": strings, "patterns": strings}, {"rare": strings}),
        "checksums": {"type": "object", "additionalProperties": {"type": "string"}},
    }
    schema = {"$schema": _DRAFT, **_object(required, optional)}
    return fastjsonschema.compile(schema, detailed_exceptions=explains)


def _object(required: Mapping[str, Schema], optional: Mapping[str, Schema]) -> Schema:
    """Describe an object that has no other keys, so that a misspelt key is never ignored."""
    return {
        "type": "object",
        "properties": {**required, **optional},
        "required": list(required),
        "additionalProperties": False,
    }


def _type_schema(kind: Any) -> Schema:
    """Describe a type. A dataclass field with a default may be missing from an older export."""
    if typing.get_origin(kind) is tuple:
        return {"type": "array"}
    if not dataclasses.is_dataclass(kind):
        return {"type": _JSON_TYPES[kind]}
    required: dict[str, Schema] = {}
    optional: dict[str, Schema] = {}
    for field in dataclasses.fields(kind):
        group = required if field.default is dataclasses.MISSING else optional
        group[field.name] = _type_schema(field.type) | _LIMITS.get(field.name, {})
    return _object(required, optional)


def _option_schema(option: Option) -> Schema:
    """Describe a decoding option's type. Its declaration checks its range and its choices."""
    types = [_JSON_TYPES.get(option.type, "string"), *["null"] * (option.default is None)]
    return {"type": types} | ({} if option.between else _between(-1e9, 1e9))


def _from_json(kind: Any, value: Any) -> Any:
    if dataclasses.is_dataclass(kind):
        types = {field.name: field.type for field in dataclasses.fields(kind)}
        value = {name: _from_json(types[name], each) for name, each in value.items()}
        return typing.cast(Any, kind)(**value)
    return tuple(value) if isinstance(value, list) else value


def _rules(network: NetworkConfig) -> Iterator[tuple[str, bool, str]]:
    """Yield the rules between values: the key to blame, whether the rule holds, and the advice."""
    encoder, decoder = network.encoder, network.decoder
    has_one_width = encoder.width == decoder.width
    for side, stack in (("encoder", encoder), ("decoder", decoder)):
        yield f"{side}.heads", stack.width % stack.heads == 0, f"give a divisor of {side}.width"
        if not isinstance(network, PretrainedConfig):
            has_sinusoids = stack.width % 2 == 0 and stack.width >= 4
            yield f"{side}.width", has_sinusoids, "give an even number from 4 up"
    yield (
        "share_source_embedding",
        not network.share_source_embedding
        or (has_one_width and network.source_vocabulary == network.target_vocabulary),
        "that needs equal widths in the encoder and the decoder, and equal vocabularies",
    )
    if isinstance(network, LevenshteinConfig):
        yield (
            "ctc",
            has_one_width or not network.ctc,
            "a first pass needs encoder.width to equal decoder.width",
        )
        yield "ctc_layers", network.ctc or not network.ctc_layers, "give 0, since ctc is false"
        yield (
            "decoders",
            network.decoders[Head.TOKEN] == 0 and max(network.decoders) < len({*network.decoders}),
            "number the decoders without a gap, and end with 0",
        )
        yield (
            "decoder.layers",
            network.depths[0] <= decoder.layers,
            f"exits needs {network.depths[0]} or more",
        )
    if isinstance(network, PretrainedConfig):
        for name in (field.name for field in dataclasses.fields(StackConfig)):
            is_equal = getattr(encoder, name) == getattr(decoder, name)
            yield f"encoder.{name}", is_equal, f"make it equal decoder.{name}"
        is_joint = network.source_vocabulary == network.target_vocabulary
        yield "source_vocabulary", is_joint, "make it equal target_vocabulary"
        room = network.positions // (1 if network.sentence_alone else 2)
        yield "decoder.max_positions", decoder.max_positions <= room, f"positions allows {room}"


def _explained(error: Any) -> BadSetting:
    """Turn the validator's error into a message that names the key and says what it needs."""
    path, value, schema = error.path[1:], error.value, error.definition
    if error.rule == "required":
        missing = next(name for name in schema["required"] if name not in value)
        return BadSetting(f"`{'.'.join([*path, missing])}` is missing; copy the file again.")
    if error.rule == "additionalProperties":
        unknown = next(name for name in value if name not in schema["properties"])
        similar = difflib.get_close_matches(unknown, schema["properties"], n=1)
        advice = f"did you mean `{similar[0]}`?" if similar else "drop it, or upgrade fairseq-levt."
        return BadSetting(f"`{quoted('.'.join([*path, unknown]))[1:-1]}` is unknown; {advice}")
    if error.rule == "type":
        types = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        wanted = " or ".join(_TYPE_NAMES[name] for name in types)
    elif error.rule == "enum":
        wanted = " or ".join(map(quoted, schema["enum"]))
    elif error.rule in ("minimum", "maximum"):
        wanted = f"a value from {schema['minimum']:,.0f} to {schema['maximum']:,.0f}"
    elif error.rule in ("minItems", "maxItems"):
        wanted = f"a list of {schema['minItems']}"
    else:
        wanted = "a language code"  # Only the languages have a pattern.
    return BadSetting.of(quoted(".".join(path))[1:-1], value, f"give {wanted}")
