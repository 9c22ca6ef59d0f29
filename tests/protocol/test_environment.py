import pytest

from nestor.protocol.environment import is_step_variable


@pytest.mark.parametrize(
    "name",
    b"SLURM_JOB_ID SLURM_PROCID SLURMD_NODENAME PMI_FD PMIX_RANK OMPI_COMM_WORLD_RANK OMPI_MCA_ess "
    b"PBS_NODEFILE PBS_JOBID LSB_MCPU_HOSTS PE_HOSTFILE FLUX_URI NESTOR_ARRAY_INDEX".split(),
)
def test_the_enclosing_step_is_hidden(name):
    assert is_step_variable(name)


@pytest.mark.parametrize(
    "name",
    b"PATH SLURM_CONF SLURM_SUBMIT_DIR OMPI_MCA_btl OMPI_CC OMPI_ALLOW_RUN_AS_ROOT PMIX_MCA_gds "
    b"PBS_O_WORKDIR LSF_ENVDIR SGE_ROOT".split(),
)
def test_configuration_is_kept(name):
    assert not is_step_variable(name)
