"""Loads locale files and their translations with their own frameworks, and compares the two.

Give a folder of source files, and the folder that `translate` made of it. It needs these programs:
`node` with i18next and @formatjs/icu-messageformat-parser on NODE_PATH, `ruby` with the i18n gem,
`aapt2`, `java`, and the Python package openstep-plist for Apple's strings.
"""

import argparse
import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

FIELD = re.compile(r"\{\{.*?\}\}|%?\{\w+\}|\$\w+\$|\$t\(.*?\)|%(?:\d+\$)?l*[sd@fu]|</?\w+[^<>]*>")
ADDED_FORM = re.compile(r"(?:zero|two|few|many)$")
I18NEXT = """
const i18next = require("i18next"), messages = {};
const translation = JSON.parse(require("fs").readFileSync(process.argv[1], "utf8"));
i18next.init({lng: "xx", resources: {xx: {translation}}, initAsync: false});
const add = (key, value) => typeof value == "string"
  ? messages[key] = i18next.t(key, {skipInterpolation: true})
  : Object.entries(value).forEach(([name, inner]) => add(key ? `${key}.${name}` : name, inner));
add("", i18next.getResourceBundle("xx"));
console.log(JSON.stringify(messages));
"""
ICU = """
const {parse} = require("@formatjs/icu-messageformat-parser"), messages = {};
const names = parts => parts.flatMap(part => part.type == 0 || part.type == 7 ? [] :
  [`{${part.value}}`, ...Object.values(part.options ?? {}).flatMap(each => names(each.value))]);
for (const [key, text] of Object.entries(JSON.parse(require("fs").readFileSync(process.argv[1]))))
  if (key[0] != "@") messages[key] = [...new Set(names(parse(text, {ignoreTag: true})))].join(" ");
console.log(JSON.stringify(messages));
"""
RAILS = """
require "i18n"; require "json"
I18n.load_path = [ARGV[0]]
I18n.backend.eager_load!
flat = ->(key, value) { value.is_a?(Hash) ? value.flat_map { |k, v| flat.("#{key}.#{k}", v) } : [[key, value.to_s]] }
puts JSON.generate(flat.("", I18n.backend.translations.values.first).to_h)
"""  # noqa: E501
JAVA = """
class Load {
    public static void main(String[] args) throws Exception {
        var bundle = new java.util.PropertyResourceBundle(new java.io.FileInputStream(args[0]));
        for (var key : bundle.keySet()) {
            var format = new java.text.MessageFormat(bundle.getString(key));
            System.out.println(key + "\\t{n" + format.getFormats().length + "}");
        }
    }
}
"""


def printed(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True).stdout.decode()


def load(path: Path, work: Path) -> tuple[str, dict[str, str]]:
    """Return the name of the parser, and the messages that it reads."""
    if path.suffix == ".arb":
        return "FormatJS", json.loads(printed("node", "-e", ICU, path))
    if path.suffix == ".json":
        return "i18next", json.loads(printed("node", "-e", I18NEXT, path))
    if path.suffix == ".yml":
        return "Ruby's i18n", json.loads(printed("ruby", "-Ku", "-e", RAILS, path))
    if path.suffix == ".properties":
        (work / "Load.java").write_text(JAVA)
        rows = printed("java", work / "Load.java", path).splitlines()
        return "Java's ResourceBundle", dict(row.split("\t") for row in rows)
    if path.suffix == ".strings":
        import openstep_plist

        return "openstep-plist", openstep_plist.loads(path.read_text("utf-8"))
    (work / "values").mkdir(exist_ok=True)
    printed("aapt2", "compile", "-o", work, shutil.copy(path, work / "values" / "strings.xml"))
    dump, messages = printed("aapt2", "dump", "apc", work / "values_strings.arsc.flat"), {}
    for resource in re.split(r"\n +resource \S+ ", dump)[1:]:
        name, text = resource.split(None, 1)
        forms = re.findall(r"(?m)^ +(zero|one|two|few|many|other)=(.*)", text) or [("", text)]
        messages |= {f"{name} {form}": own for form, own in forms}
    return "aapt2", messages


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("sources", "translations"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    print("| File | Parser | Keys | Lost | Added plural forms | Other new keys | Other fields |")
    print("|---" * 7 + "|")
    for path in sorted(args.sources.iterdir()):
        with tempfile.TemporaryDirectory() as work:
            name, old = load(path, Path(work))
            _, new = load(args.translations / path.name, Path(work))
        added = [bool(ADDED_FORM.search(key)) for key in new.keys() - old.keys()]
        fields = [
            [sorted(FIELD.findall(side[key])) for side in (old, new)] for key in old.keys() & new
        ]
        counts = len(old), len(old.keys() - new), sum(added), added.count(False)
        print("", path.name, name, *counts, sum(a != b for a, b in fields), "", sep=" | ")


if __name__ == "__main__":
    main()
