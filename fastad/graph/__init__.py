"""What a computation is: primitives, the tape, the passes, the program. Knows no device."""
