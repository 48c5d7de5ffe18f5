"""Pictures in; faces, landmarks, head pose and gaze out."""
