"""Where clips come from: files, folders, tables and AVSpeech lists."""
