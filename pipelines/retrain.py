"""The `retrain` pipeline."""

from kfp import dsl

from components.models import challenge, check_dataset, evaluate, train
from pipelines.pods import configure_step, mount_site_files, report_on_exit, request_gpus


@dsl.pipeline(name="penwatch-retrain")
def retrain(
    site: str = "",
    dataset: str = "",
    name: str = "mounting",
    classes: list = [],  # noqa: B006  Kubeflow copies the default into the compiled file.
    species: str = "",
    architecture: str = "",
    recipe: str = "",
    start_from: str = "",
    pretrained: bool = True,
    width: int = 0,
    epochs: int = 0,
    minutes: float = 0.0,
    gpus: int = 1,
    promote: bool = False,
    tolerance: float = 0.0,
) -> None:
    """Train on a site's verdicts or a dataset, set @challenger, and promote if asked and better."""
    model_parameters = {"name": name, "classes": classes}
    with report_on_exit("retrain", name):
        dataset_task = check_dataset(
            dataset=dataset, site=site, species=species, **model_parameters
        )
        dataset_url = configure_step(mount_site_files(dataset_task), hours=6, cpu="1").outputs[
            "Output"
        ]
        train_task = train(
            dataset=dataset_url,
            site=site,
            species=species,
            architecture=architecture,
            recipe=recipe,
            start_from=start_from,
            pretrained=pretrained,
            width=width,
            epochs=epochs,
            minutes=minutes,
            gpus=gpus,
            **model_parameters,
        )
        request_gpus(mount_site_files(train_task), gpus)
        configure_step(train_task, hours=24, cpu="3", memory="12Gi", retries=1)
        version = train_task.outputs["Output"]
        evaluate_task = evaluate(version=version, dataset=dataset_url, **model_parameters)
        challenge_task = challenge(
            version=version, promote=promote, tolerance=tolerance, **model_parameters
        )
        for task in evaluate_task, challenge_task.after(evaluate_task):
            configure_step(task, hours=3, cpu="2", memory="4Gi")
