import sys

from mpiamp.cli import main

sys.exit(main())
