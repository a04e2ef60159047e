"""The same as `ncf train`."""

import sys

from lightning_ncf.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", *sys.argv[1:]]))
