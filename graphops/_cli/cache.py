"""Show where compiled kernels are kept and how much room they take, or delete them."""

import argparse

from .._errors import PlaceError
from .._kernel_cache import LIMIT_BYTES, cache_folder, clear, entries


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--clear", action="store_true", help="delete the files that graphops wrote there"
    )


def run(options: argparse.Namespace) -> int:
    folder = cache_folder()
    try:
        freed = clear(folder) if options.clear else 0
        own = [entry for entry in entries(folder) if entry.is_own()]
    except OSError as error:
        raise PlaceError(f"cannot use the kernel cache: {error}") from None
    print(f"folder:  {folder}")
    if options.clear:
        print(f"deleted: {freed / 2**20:.1f} MiB")
    print(f"kernels: {sum(not entry.path.suffix for entry in own)}")
    size = sum(entry.size for entry in own)
    print(f"size:    {size / 2**20:.1f} MiB, of at most {LIMIT_BYTES >> 20} MiB")
    return 0
