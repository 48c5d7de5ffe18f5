"""The AV-Gaze model, its data loading, training and evaluation."""
