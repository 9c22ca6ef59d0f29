"""The side that faces Snakemake: it hands over jobs, and is told how they end."""

import asyncio
import shlex
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snakemake_interface_common.exceptions import ApiError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor
from snakemake_interface_executor_plugins.jobs import JobExecutorInterface
from snakemake_interface_executor_plugins.logging import LoggerExecutorInterface
from snakemake_interface_executor_plugins.workflow import WorkflowExecutorInterface

from snakemake_executor_plugin_nestor.quoting import requote
from snakemake_executor_plugin_nestor.resources import UnfitError, job_options

if TYPE_CHECKING:
    from snakemake_executor_plugin_nestor.instance import Instance

_IDLE_SECONDS = 0.05


class Executor(RemoteExecutor):
    """Snakemake calls `run_job` in its main thread, and `check_active_jobs` in another."""

    def __init__(
        self, workflow: WorkflowExecutorInterface, logger: LoggerExecutorInterface
    ) -> None:
        if workflow.remote_execution_settings.immediate_submit:
            raise ApiError(
                "Nestor's jobs end with Snakemake, so leave out --immediate-submit; to leave a "
                "workflow running, use `nestor start --detach -- snakemake ...`"
            )
        self._instance: Instance | None = None
        self._job_cores: int | None = None
        super().__init__(workflow, logger)

    def run_job(self, job: JobExecutorInterface) -> None:
        instance = self._instance = self._instance or self._open_instance()
        script = self.get_jobscript(job)
        try:
            options = job_options(job, instance.pools)
            self.write_jobscript(job, script)
            # A job reads the Snakefile anew, and so follows its `workdir:` by itself.
            options |= {"cwd": self.workflow.workdir_init, "env": self.envvars()}
            job_id = instance.submit([script], options)
        except UnfitError as error:
            self.report_job_error(SubmittedJobInfo(job), f"Nestor refused it: {error}")
            return
        self.logger.info(f"Job {job.jobid} ({job.name}) is Nestor job {job_id}.")
        self.report_job_submission(SubmittedJobInfo(job, job_id))

    async def check_active_jobs(  # type: ignore[override]  # declared as a plain generator
        self, active_jobs: list[SubmittedJobInfo]
    ) -> AsyncIterator[SubmittedJobInfo]:
        active = {str(info.external_jobid): info for info in active_jobs}
        if active and self._instance:
            for job_id, failure in self._instance.endings(list(active)):
                info = active.pop(job_id)
                Path(self.get_jobscript(info.job)).unlink(missing_ok=True)
                if failure:
                    self.report_job_error(info, failure.message, aux_logs=[str(failure.log)])
                else:
                    self.report_job_success(info)
        for info in active.values():
            yield info

    async def sleep(self) -> None:
        """Checking waits for news by itself, so --seconds-between-status-checks does not apply."""
        if not self.active_jobs:
            await asyncio.sleep(_IDLE_SECONDS)

    def cancel_jobs(self, active_jobs: list[SubmittedJobInfo]) -> None:
        # `active_jobs` lacks those that are being checked, which is nearly all of them.
        if self._instance:
            self._instance.cancel()

    def shutdown(self) -> None:
        super().shutdown()
        if self._instance:
            self._instance.close()

    def print_job_error(self, job_info: SubmittedJobInfo, msg: Any = None, **kwargs: Any) -> None:
        if job_info.job.is_group():  # whose report leaves the message out
            self.logger.error(f"Error in group {job_info.job.name}: {msg}")
        job_info.job.log_error(msg, **kwargs)

    @property
    def cores(self) -> object:
        return self._job_cores or super().cores

    def get_python_executable(self) -> str:
        return shlex.quote(super().get_python_executable())

    def format_job_exec(self, job: JobExecutorInterface) -> str:
        # The Snakemake inside a job would take every CPU that it sees for its own. A lone rule
        # keeps the user's --cores, from which it may compute its threads.
        is_told = job.is_group() or super().cores == "all"
        self._job_cores = max(job.threads, 1) if is_told else None
        command: str = super().format_job_exec(job)
        precommand, python, arguments = command.partition(f"{self.get_python_executable()} -m ")
        return precommand + python + requote(arguments)

    def _open_instance(self) -> "Instance":
        """Not before the first job: a workflow with nothing to do needs none."""
        try:
            # Every run of Snakemake imports every plugin, whether or not it uses Nestor.
            from snakemake_executor_plugin_nestor.instance import Instance
        except ModuleNotFoundError as error:
            raise ApiError(
                f"Nestor is not installed beside Snakemake ({error}); "
                "run `pip install .` in a clone of Nestor"
            ) from None
        cores = super().cores
        return Instance(
            self.executor_settings.uri,
            Path(".snakemake/nestor").absolute(),
            cores=None if cores == "all" else cores,
            tell=self.logger.info,
        )
