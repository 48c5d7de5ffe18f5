"""Finding copies of one recording among stored chunks, by their pictures and their sound."""
