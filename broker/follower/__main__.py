import sys

from nestor.broker.follower.main import main

sys.exit(main())
