"""Every stated limit. Input beyond one is refused; docs/guarantees.md lists them for users."""

MESSAGE_BYTES = 256 * 2**20
ARRAY_ELEMENTS = 100_000_000
ELEMENTS_WITH_RESOURCES = 1_000_000  # of an array whose rows give resources
VARIANTS = 10_000  # the different sets of resources that those ask for
NESTING_DEPTH = 16
HOSTLIST_NAMES = 1_000_000
CORES_PER_NODE = 65_536
TASKS_PER_JOB = 10_000_000
DESCRIPTION_FILE_BYTES = 64 * 2**20  # machine files, topologies, node files
DOCUMENT_DEPTH = 64  # of tables, lists or elements within each other
TRACE_LINE_CHARACTERS = 2**20
TRACE_JSON_CHARACTERS = 256 * 2**20
DEPENDENCY_ELEMENTS = 1_000_000  # that one dependency option names
REQUESTS_A_CLIENT = 200_000  # open at once
NAME_CHARACTERS = 4096  # of a name or a key
WORKFLOW_JOBS = 50_000  # the leader does nothing else while it takes a workflow in
WORKFLOW_DEPENDENCIES = 250_000
FAN_OUT_CHILDREN = 1024  # of one instance
VALUE_BYTES = 16 * 2**20  # of one value in the store, packed
TRANSACTION_BYTES = 64 * 2**20
HISTORY_BYTES = 32 * 2**20  # of changes that the store keeps for watches
FENCE_ARRIVALS = 200_000  # remembered after their fence has passed
CALL_BYTES = 2**30  # of an executor's function, arguments or result, pickled
LOG_FILE_BYTES = 2**20  # of a broker's log; the file before it is kept too
COMMAND_LOG_BYTES = 16 * 2**20  # likewise, of what a detached instance's COMMAND prints
LOG_DIRECTORY_BYTES = 64 * 2**20
