import sys

from nestor.broker.supervisor.main import main

sys.exit(main())
