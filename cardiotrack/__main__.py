"""``python -m cardiotrack`` is the ``cardiotrack`` command."""

import sys

from cardiotrack.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
