"""Translation of text: opening a model, the `Translator`, tuning, evaluation and explanations."""
