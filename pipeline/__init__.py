"""Sources, decoding, tracking, chunks, audio features, the corpus and its reports."""
