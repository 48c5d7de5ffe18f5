"""What each outcome of a clip and each reason for dropping a window means. Cheap to import."""

NOT_NEEDED = "not_needed"
NOT_EXAMINED = "not_examined"
NOT_SELECTED = "not_selected"

# In the order that a window meets them. A clip that gives no chunk takes its commonest reason as its outcome.
WINDOW_REASONS = {
    "shot_cut": "spans a cut or a dissolve",
    "picture_missing": "no picture within 40 ms of a slot",
    "sound_missing": "the sound track has a gap there",
    "silent": "digitally silent",
    "no_face": "no face found",
    "face_lost": "the face is not seen in every frame",
    "speaker_gone": "after the listed face's shot",
    "still_picture": "a photo or a frozen picture",
    "no_speech": "the sound is a tone or noise, and not speech",
    "out_of_step": "the face's own voice, but too early or too late",
    "other_voice": "the lips do not follow the voice that is heard",
    "speaker_unclear": "several faces, and none clearly speaks",
    "unstable": "the head moves more than --max-pose-std",
    "duplicate": "already in the corpus",
    "split_conflict": "its recording lies in a split that its pin, its speaker or another copy rules out",
    NOT_EXAMINED: "passed over, since the quota or the target was met",
    "over_quota": "beyond --chunks-per-video",
    "over_target": "beyond --chunks; a larger target takes it",
    "removed": "removed by `avgaze forget --chunk`",
    NOT_SELECTED: "left out by `avgaze export`",
}

OUTCOMES = {
    "done": "gave chunks",
    "bad_row": "the row makes no sense, or its file is missing",
    NOT_NEEDED: "not read: its video's other rows fill the quota",
    "not_in_folder": "no file for it under --videos",
    "ambiguous_file": "two files could be the row's, or one could be a whole video or a cut",
    "not_a_youtube_id": "the ID does not have 11 characters",
    "unavailable": "the video is gone for good",
    "not_found": "missing from a host that has yet to give any video",
    "needs_account": "needs cookies, or another region",
    "throttled": "the host refused for now",
    "download_failed": "a fault that may pass",
    "not_original": "only a dub or an upscale is offered",
    "download_too_large": "larger than --max-download-mb",
    "past_video_end": "starts after its video ends",
    "wrong_length": "the cut file's length does not fit its name, so its place is not known",
    "unreadable": "the file cannot be opened",
    "changed": "the file changed while it was read; the next build reads it again",
    "empty": "the file has no bytes",
    "not_video": "not a video file",
    "truncated": "the file is cut short",
    "damaged": "cannot be decoded",
    "clock_restarts": "several recordings joined end to end",
    "no_audio": "no sound track",
    "too_large": "frames of more than 4096 × 4096 pixels",
    "too_long": "more than 24 hours",
    "too_short": "holds no whole window",
    "no_face_at_point": "no face at the listed point in the first second",
    "hung": "its worker stopped making progress",
    "crashed": "its worker died twice",
    "error": "a fault in avgaze",
    "reopened": "lost chunks to damage; the next build takes it up",
    "recovered": "stands for chunks whose record was lost, until a build meets their clips",
    "forgotten": "removed by `avgaze forget`",
} | WINDOW_REASONS

WORKER_ERRORS = ("hung", "crashed", "error")  # the machine may be to blame as well as the clip
PASSING_ERRORS = {*WORKER_ERRORS, "download_failed", "throttled", "not_found", "unreadable", "changed"}

RETRIABLE = OUTCOMES.keys() - {"done", "forgotten", "recovered", NOT_SELECTED}
