"""Recognises a quantity that a translator has written with other digits, or with none."""

import regex

_IMPERIAL = (
    r"(?i)\d'\d|[-+\u2212]?[\d.,]+(?:\s?(?:-|to|and|or)\s?[\d.,]+)?[\s-]?(?:square |cubic )?"
    r"(?:ft|feet|foot|inch(?:es)?|yards?|miles?|mph|acres?|lbs?|pounds?|oz|ounces?|tons?|gallons?"
    r"|°\s?F|degrees F\w*)\b"
)
_METRIC = (
    r"(?i)\d\s?(?:(?:[kcm]?m|k?g|l|ha|°\s?C)\b|m²|m[eè]t|centim|kilo|gram|lit|he[ck]t|tonn|degr)"
    r"|\b(?:kilo|centi)?mètres?\b"
)
# How a source has a quantity, and how its translation may. `{1}` is the source's first group.
_CONVERSIONS = [
    (regex.compile(source), target)
    for source, target in (
        (_IMPERIAL, _METRIC),
        (r"(\d\d?)\.(\d\d)\b(?!\.\d)", r"\b{1}\s?[h:]\s?{2}\b"),  # 6.30: 6h30
        (r"(\d+)\.5\b", r"\b{1}\s?h\s?30\b|(?:\b{1}|\p{{L}}) \p{{L}}+ et demie?\b"),  # 1.5: 1h30
        (r"0?(\d\d?)[./]0?(\d\d?)[./](\d{4})", r"\b(?:{1}|{2})(?:er|\.)? \p{{L}}+ {3}\b"),  # a date
        (r"\d+(?:st|nd|rd|th)\b", r"\b[IVX]+(?:er?|ème)\b"),  # 19th: XIXe
        (r"(\d+) thousand", r"\b{1}[\s.,]?000\b|\p{{L}} mille\b"),  # 14 thousand: 14 000
        (r"(\d+),000 (?:to|and|or) \d", r"\b{1} \p{{L}}+ \d"),  # 12,000 to 16,000: 12 à 16 000
    )
]


def is_converted(source: str, start: int, translation: str) -> bool:
    """Tell if a translation seems to give the quantity at `source[start:]` in another form."""
    return any(
        regex.search(target.format(found[0], *found.groups()), translation)
        for pattern, target in _CONVERSIONS
        if (found := pattern.match(source, start))
    )
