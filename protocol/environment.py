"""Which inherited variables describe an enclosing job or step.

A task that saw them would take that job's ranks and nodes for its own: an MPI library would call
the wrong process manager, and `mpirun` would spread over the whole allocation. Variables that
configure a tool, or that only say where the job was submitted, are not among them.
"""

_STEP_PREFIXES = (
    # Slurm
    b"SLURM_",
    b"SLURMD_",
    b"SRUN_",
    # Process managers
    b"PMI_",
    b"PMIX_",
    b"PALS_",
    b"MPI_LOCAL",
    b"OMPI_APP_CTX_",
    b"OMPI_COMM_WORLD_",
    b"OMPI_MCA_ess",
    b"OMPI_MCA_orte_app_num",
    b"OMPI_MCA_orte_ess_",
    b"OMPI_MCA_orte_hnp_uri",
    b"OMPI_MCA_orte_jobfam_",
    b"OMPI_MCA_orte_launch",
    b"OMPI_MCA_orte_local_daemon_uri",
    b"OMPI_MCA_orte_num_",
    b"OMPI_MCA_orte_precondition_",
    b"OMPI_MCA_orte_top_session_dir",
    # PBS, LSF, Grid Engine and Flux
    b"PBS_",
    b"LSB_",
    b"SGE_TASK_",
    b"FLUX_",
)
_STEP_NAMES = frozenset(
    {
        *(b"OMPI_ARGV", b"OMPI_COMMAND", b"OMPI_FILE_LOCATION", b"OMPI_FIRST_RANKS"),
        *(b"OMPI_NUM_APP_CTX", b"OMPI_UNIVERSE_SIZE", b"OMPI_WORLD_SIZE", b"OMPI_WORLD_LOCAL_SIZE"),
        *(b"NCPUS", b"PE_HOSTFILE", b"NHOSTS", b"NSLOTS", b"NQUEUES", b"SGE_JOB_SPOOL_DIR"),
        *(b"NESTOR_JOB_ID", b"NESTOR_ARRAY_INDEX", b"NESTOR_ITEM", b"NESTOR_ATTEMPT"),
        *(b"NESTOR_RANK", b"NESTOR_SIZE", b"NESTOR_LOCAL_RANK", b"NESTOR_NODE"),
    }
)
_KEPT_PREFIXES = (
    *(b"SLURM_CONF", b"SLURM_JWT", b"SLURM_TIME_FORMAT", b"SLURM_SUBMIT_", b"SLURM_CLUSTER"),
    *(b"PMIX_MCA_", b"PBS_O_", b"PBS_CONF_FILE", b"PBS_DEFAULT", b"PBS_EXEC", b"PBS_SERVER"),
    *(b"LSB_DEFAULT", b"LSB_SHAREDIR", b"LSB_SUBCWD", b"FLUX_CONF_DIR", b"FLUX_F58_"),
)


def is_step_variable(name: bytes) -> bool:
    return name in _STEP_NAMES or (
        name.startswith(_STEP_PREFIXES) and not name.startswith(_KEPT_PREFIXES)
    )
