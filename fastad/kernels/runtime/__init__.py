"""Running a program on the CPU: the interpreter, its frames and its threads."""
