"""Programs in a process of their own, where a crash or a hang fails one test alone."""

import subprocess
import sys
import textwrap


def output_of(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run_program(source):
    return output_of("-c", textwrap.dedent(source))
