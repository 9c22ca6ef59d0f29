"""`snakemake --executor nestor`. Snakemake finds the package by its name, and reads these three."""

from dataclasses import dataclass, field
from typing import Optional

from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from snakemake_executor_plugin_nestor.executor import Executor

__all__ = ["Executor", "ExecutorSettings", "common_settings"]


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    uri: Optional[str] = field(  # noqa: UP045 (Snakemake's parser does not know `str | None`)
        default=None,
        metadata={
            "help": "The URI or state directory of a running instance. By default: NESTOR_URI, "
            "else the one running under ./.nestor, else a new one that ends with the workflow."
        },
    )


common_settings = CommonSettings(
    non_local_exec=True,
    implies_no_shared_fs=False,
    job_deploy_sources=False,
    # They go in the job's environment, since `nestor status` and `ps` show commands.
    pass_envvar_declarations_to_cmd=False,
    auto_deploy_default_storage_provider=False,
)
