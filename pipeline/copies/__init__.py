"""Finding copies of one recording among stored chunks, by their frames and their audio."""
