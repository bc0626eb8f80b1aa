"""A test module that skips itself must not take other modules with it."""

import re
from pathlib import Path

TESTS = Path(__file__).parents[1]


def test_no_module_imports_one_that_skips_itself():
    texts = {path: path.read_text("utf-8") for path in TESTS.rglob("*.py")}
    skipping = [p.stem for p, text in texts.items() if re.search(r"^\S.*importorskip", text, re.M)]
    imports = re.compile(rf"^(from|import) tests\b.*\b({'|'.join(skipping)})\b", re.M)
    assert [path.name for path, text in texts.items() if skipping and imports.search(text)] == []
