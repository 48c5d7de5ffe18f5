"""Making a selection from corpora, or a merge of them, into a corpus of its own."""
