"""Makes `python -m fairseq_levt` run the `fairseq-levt` command."""

import sys

from fairseq_levt.cli import main

sys.exit(main())
