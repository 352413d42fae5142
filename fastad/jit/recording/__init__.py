"""Running a function once, and writing what it does on a tape."""
