"""Finding the speaker's face crops in a video's windows: shots, face tracks, motion and the active speaker."""
