"""Pure tensor functions on sentences, shared by training and decoding.

A batch of sentences is `[B, L]` int64: `<s>`, the tokens, `</s>`, then padding. Gap `i` lies
between positions `i` and `i + 1`. Nothing here waits for the device unless it says so.
"""
