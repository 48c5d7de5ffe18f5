"""A trained model on a video: head pose and gaze over time, and the video with arrows."""
