"""Showing a tape to its user: as text, as times, and as a picture."""
