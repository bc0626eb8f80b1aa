"""Networks and their training: layers, losses, tensor edits, and a folder for each family.

fairseq's `--user-dir` imports every module and package directly inside this folder. They must
therefore be quick to import and have no side effects. Models are registered in `plugin.models`.
"""
