"""`python -m fairseq_levt` is the `fairseq-levt` command."""

import sys

from fairseq_levt.cli import main

sys.exit(main())
