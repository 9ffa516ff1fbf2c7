import os
import subprocess
import sys

NOTHING_WRITABLE = """
import os
import numba
os.access = lambda path, mode, allows=os.access: not mode & os.W_OK and allows(path, mode)
import cardiotrack
assert os.path.isdir(numba.config.CACHE_DIR)
print(numba.config.CACHE_DIR)
"""


def test_with_nowhere_to_write_kernels_go_to_a_folder_that_ends_with_the_process(tmp_path):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    said = subprocess.check_output([sys.executable, "-c", NOTHING_WRITABLE], env=environment)
    assert said.decode().startswith(str(tmp_path))
    assert not list(tmp_path.iterdir())
