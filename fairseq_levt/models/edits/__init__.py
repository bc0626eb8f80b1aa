"""Edit operations on batches of sentences, shared by training and decoding.

A batch is `[B, L]` int64: `<s>`, the tokens, `</s>`, then padding. Gap `i` lies between positions
`i` and `i + 1`. No function synchronises with the GPU unless its docstring says so.
"""
