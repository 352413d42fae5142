"""What a kernel is written in, and how that is compiled or simulated."""
