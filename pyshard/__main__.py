import sys

from pyshard.cli import main

sys.exit(main())
