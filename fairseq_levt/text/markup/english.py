"""The few English words that tell how to read a sign or a number beside them."""

FUNCTION_WORDS = frozenset(
    "a an the this that these those some each every another all no not yes it its he him his she "
    "her we our they their you your i and or but nor if when then than as so is are was were be "
    "been has have had of to in on off at by for from with since until between over under above "
    "below up down about around nearly almost roughly approximately only just must "
    "never always very".split()
)
# A number after one of these names something, and is no quantity.
LABELS = frozenset(
    "version versions release releases v ver build section sections chapter paragraph clause "
    "article rule figure fig table step item § upgrade upgraded update updated downgrade".split()
)
UNITS = frozenset(
    "seconds ms minutes hours days weeks months years times points percent per million billion mm "
    "cm m km metres meters inches feet miles mg g kg pounds tons ml l litres liters cups degrees "
    "dollars euros kb mb gb tb".split()
)
PREFIXES = "mid|pre|post|early|late|under|over|top|sub"  # as in `mid-2013`
ENDINGS = "st|nd|rd|th|s"  # of ordinals and decades
SCALES = {"k": 3, "m": 6, "million": 6, "b": 9, "bn": 9, "billion": 9, "trillion": 12}
