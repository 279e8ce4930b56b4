"""What each command decides and does. Nothing here prints."""
