"""What happens to text before and after the model, on every route.

`planning` masks spans, and looks up terms and matches. `fitting` puts terms into a sentence.
`running` calls the decoder. `rendering` turns its tokens back into the user's own text.
"""
