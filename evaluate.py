"""The same as `ncf evaluate`."""

import sys

from lightning_ncf.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["evaluate", *sys.argv[1:]]))
