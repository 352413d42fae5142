"""The interpreter's machine code is cached like a kernel's, so damage costs only time."""

import os
import subprocess
import sys

from fastad.common.system import cache_folder

PROGRAM = """
import sys, fastad
f = fastad.compile(lambda x: x * x + 1)
print(f(2.0), f(3.0), f.recordings, "numba" in sys.modules)
"""


def compiles_the_interpreter(**places):
    command = [sys.executable, "-W", "error", "-c", PROGRAM]
    *results, compiled = subprocess.check_output(command, env=os.environ | places).split()
    assert results == [b"5.0", b"10.0", b"1"]
    return compiled == b"True"


def test_a_flipped_bit_in_the_machine_code_is_noticed_and_mended(tmp_path):
    compiles_the_interpreter()
    own, numbas = tmp_path / "kernels", tmp_path / "numba"
    own.mkdir()
    for path in (cache_folder() / "kernels").iterdir():
        if b"interpreter" in (content := bytearray(path.read_bytes())):
            content[200] ^= 1  # just after the object file's header
            (own / path.name).write_bytes(content)
    assert any(own.iterdir())
    places = {"FASTAD_CACHE_DIR": str(tmp_path), "NUMBA_CACHE_DIR": str(numbas)}
    assert [compiles_the_interpreter(**places) for _ in range(2)] == [True, False]
    assert not numbas.exists()
