"""From windows to labelled chunks: shots, face tracks, the speaker, stability."""
