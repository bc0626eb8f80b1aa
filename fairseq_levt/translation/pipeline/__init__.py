"""What happens to text before and after the model, on every route.

`paragraphs` splits a segment into sentences. `ownership` decides which characters are protected or
have a glossary term, and `planning` masks them and looks up matches. `running` calls the decoder,
`fitting` puts missing terms into a sentence, and `rendering` turns tokens into text. `finishing`
restores the protected spans and checks the result.
"""
