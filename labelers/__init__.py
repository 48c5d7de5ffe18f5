"""The models that find faces, landmarks, head pose and gaze in images."""
