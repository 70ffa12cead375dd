"""`python -m rushlight` is the `rushlight` command."""

import sys

from rushlight._cli import main

sys.exit(main())
