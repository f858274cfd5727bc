import subprocess
import sys


def test_a_documented_module_is_there_after_importing_the_package():
    code = "import boxwise; boxwise.formats.read_pair; assert not hasattr(boxwise, 'nothing')"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
