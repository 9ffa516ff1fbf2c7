"""Images in, anatomy out: find the heart and its borders."""
