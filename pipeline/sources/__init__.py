"""Where clips come from: files, folders and AVSpeech lists."""
