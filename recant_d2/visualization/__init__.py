"""Images and HTML pages that show predictions."""
