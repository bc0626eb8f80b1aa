"""Localisation catalogues in PO and XLIFF, and the syntax of the messages in them."""
