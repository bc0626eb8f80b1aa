"""Operations on text: lines, sentences, words, protected spans, subwords and metrics.

Nothing here imports torch.
"""
