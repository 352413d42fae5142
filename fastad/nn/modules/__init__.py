"""The layers, in files that are named as torch's are."""
