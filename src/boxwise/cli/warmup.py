"""boxwise warmup"""

from boxwise._support.errors import BoxwiseError
from boxwise._support.text import printable


def command() -> None:
    """Compile the kernels now, such as while building a container, so that no first call has to."""
    from boxwise._jit.kernel_cache import cache_folders
    from boxwise.demo.warming import warm_up

    warm_up()
    filled = [folder for folder in cache_folders() if any(folder.glob("boxwise.*"))]
    if not filled:
        raise BoxwiseError(
            f"Cannot write to {cache_folders()[-1]}. Set NUMBA_CACHE_DIR to a folder that can be written."
        )
    print(f"The kernels are in {printable(' and '.join(map(str, filled)))}")
