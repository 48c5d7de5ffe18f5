"""The figures printed in the AV-Gaze paper (Ghosh et al., arXiv 2207.03048). None was measured by this project."""

AVSPEECH_GAZE_FROM_AUDIO_DEG = 7.6  # Table 3

# Tables 1 to 4, by benchmark, input, subset and method. Degrees, or per cent correct for DGW.
BENCHMARKS = {
    ("Gaze360", "static", "all", "linear"): 15.55,
    ("Gaze360", "static", "front 180°", "linear"): 13.10,
    ("Gaze360", "static", "front facing", "linear"): 13.23,
    ("Gaze360", "temporal", "all", "linear"): 13.40,
    ("Gaze360", "temporal", "front 180°", "linear"): 11.17,
    ("Gaze360", "temporal", "front facing", "linear"): 11.00,
    ("CAVE", "static", "all", "linear"): 3.55,
    ("MPIIFaceGaze", "static", "all", "linear"): 4.57,
    ("DGW", "audio", "test", "linear"): 60.44,
    ("DGW", "static", "val", "k-NN"): 61.57,
    ("DGW", "static", "test", "k-NN"): 62.10,
    ("DGW", "static", "val", "linear"): 72.69,
    ("DGW", "static", "test", "linear"): 74.10,
    ("DGW", "audio-visual", "val", "k-NN"): 67.49,
    ("DGW", "audio-visual", "test", "k-NN"): 68.08,
    ("DGW", "audio-visual", "val", "linear"): 75.40,
    ("DGW", "audio-visual", "test", "linear"): 76.48,
}

# Table 5: degrees on an unnamed subset of Gaze360's test set.
ABLATIONS = {
    "gaze": 13.90,
    "head pose": 14.20,
    "audio": 15.70,
    "gaze + head pose": 13.73,
    "gaze + head pose + audio": 13.60,
}
