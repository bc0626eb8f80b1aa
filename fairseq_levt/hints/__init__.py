"""What a source can tell a model beside its words: terms, and how it differs from a match."""
