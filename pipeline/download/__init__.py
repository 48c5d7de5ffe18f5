"""Fetching a list's videos with yt-dlp."""
