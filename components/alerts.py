"""The exit handler."""

from kfp.dsl import PipelineTaskFinalStatus

from components.base import component


@component
def report_outcome(pipeline: str, subject: str, status: PipelineTaskFinalStatus) -> None:
    """Log the run's final status, and send alerts for new heats, camera faults or a failure."""
    from penwatch.kube import alerts, step_result

    with step_result.exit_on_error():
        run_id = status.pipeline_job_resource_name
        alerts.report_outcome(pipeline, subject, status.state, run_id, status.error_message)
