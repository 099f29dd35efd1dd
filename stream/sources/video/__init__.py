"""Sources without depth: video files, network streams and webcams."""
