"""Ways to damage an exported folder. This module needs no torch, so it runs under a sanitizer."""

import functools
import json
import operator

import numpy as np

from fairseq_levt.files.arrays import map_arrays, write_arrays

ABSENT = object()
ODD_VALUES = [
    ABSENT,
    None,
    True,
    False,
    0,
    -1,
    2.0,
    2**31,
    10**400,
    float("nan"),
    "9",
    "a\nb",
    [],
    {},
]


def key_paths(value, path=()):
    """Yield the path to everything inside a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from key_paths(value[key], (*path, key))


def value_at(content, path):
    return functools.reduce(operator.getitem, path, content)


def changed(content, path, value):
    """Return a copy of a JSON value, with another `value` at `path`."""
    content = json.loads(json.dumps(content))
    parent = value_at(content, path[:-1])
    if value is ABSENT:
        del parent[path[-1]]
    else:
        parent[path[-1]] = value
    return content


def near_misses(value):
    """Return other values of the same type."""
    if isinstance(value, bool):
        return [not value]
    return [value - 1, value + 1, value * 2, value // 2] if isinstance(value, int) else []


def edit_config(folder, key, value):
    """Set a dotted key of config.json."""
    path = folder / "config.json"
    path.write_text(json.dumps(changed(json.loads(path.read_text()), key.split("."), value)))


def edit_arrays(path, edit):
    """Write a safetensors file again, after `edit` has changed its arrays and its metadata."""
    mapped, about = map_arrays(path)
    arrays = {name: np.array(array) for name, array in mapped.items()}
    edit(arrays, about)
    path.unlink()
    write_arrays(path, arrays, about)


def damaged_array(array, draw):
    """Return a copy with another shape, another type or extreme values."""
    is_float = array.dtype.kind == "f"
    extremes = [3e38, -3e38, 1e20, np.nan] if is_float else [-1, 0, np.iinfo(array.dtype).max]
    spoilt = array.copy()
    spoilt.reshape(-1)[draw.randrange(3) :: draw.choice([1, 7, 1000])] = draw.choice(extremes)
    other_type = array.view(np.int32) if array.dtype == np.float32 else array.astype(np.float32)
    reshaped = [
        array[:-1],
        array[:0],
        array[..., :-1],
        np.repeat(array, 2, 0),
        array.T,
        array[None],
    ]
    return draw.choice([spoilt, draw.choice([*reshaped, other_type])])


def damage_folder(folder, draw):
    """Damage one file in one way, and return a description of it."""
    path = draw.choice(sorted(path for path in folder.iterdir() if path.suffix != ".md"))
    ways = {".json": [_damage_value] * 4, ".safetensors": [_damage_header, *[_damage_array] * 4]}
    return f"{path.name}: {draw.choice([_damage_bytes, *ways.get(path.suffix, [])])(path, draw)}"


def _damage_bytes(path, draw):
    content = bytearray(path.read_bytes())
    start, size = draw.randrange(len(content)), draw.choice([1, 4, 100, len(content)])
    content[start : start + size] = draw.choice([b"", bytes(size), draw.randbytes(size)])
    path.write_bytes(content)
    return f"{size} bytes at {start}"


def _damaged_json(text, draw):
    content = json.loads(text)
    key = draw.choice(list(key_paths(content)))
    value = draw.choice(draw.choice([near_misses(value_at(content, key)) or [""], ODD_VALUES]))
    return json.dumps(changed(content, key, value)).encode(), f"{key} = {value!r:.30}"


def _damage_value(path, draw):
    text, description = _damaged_json(path.read_bytes(), draw)
    path.write_bytes(text)
    return description


def _damage_header(path, draw):
    content = path.read_bytes()
    end = 8 + int.from_bytes(content[:8], "little")
    header, description = _damaged_json(content[8:end], draw)
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[end:])
    return description


def _damage_array(path, draw):
    names = sorted(map_arrays(path)[0])
    # The shortlist holds indices, so it gets more than its share of the damage.
    name = draw.choice(draw.choice([names, [n for n in names if "shortlist" in n] or names]))

    def edit(arrays, _):
        array = arrays.pop(name)
        if draw.random() < 0.9:
            arrays[name] = damaged_array(array, draw)

    edit_arrays(path, edit)
    return name
