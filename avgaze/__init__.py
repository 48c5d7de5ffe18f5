"""Turn talking-head video into a gaze-training corpus."""
