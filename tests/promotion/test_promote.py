"""Promotion rules. The dataset has a box of score 0.6, which a threshold of 0.8 misses."""

import json
import uuid

import pytest
from mlflow import MlflowClient

from penwatch.datasets import read_dataset, split_dataset
from penwatch.errors import SettingsError
from penwatch.promotion import ComparisonOptions, promote_version, roll_back_promotion
from penwatch.registry import (
    fetch_model,
    get_version,
    import_model,
    list_versions,
    register_model,
    set_challenger,
    start_run,
)
from tests.datasets.files import write_color_dataset
from tests.release.snapshot import run_cli
from tests.support import color_detector


@pytest.fixture(scope="module", autouse=True)
def registry_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("promotion")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{directory}/mlflow.db")
        yield directory


@pytest.fixture(scope="module")
def graph(registry_directory):
    return color_detector.write_detector(registry_directory / "detector.onnx")


@pytest.fixture(scope="module")
def dataset(registry_directory):
    return str(write_color_dataset(registry_directory / "set", "val", [0.9, 0.6]))


@pytest.fixture
def name(graph):
    """The name of a new model whose version 1 is the champion."""
    name = f"m{uuid.uuid4().hex}"
    import_model(graph, name, species="cattle")
    assert promote_version(name).outcome == "first"
    return name


def get_champion_number(name):
    return get_version(name, "@champion").version


def test_promote_refuses_regression_unless_forced_and_records_both(graph, dataset, name):
    import_model(graph, name, threshold=0.8)
    options = ComparisonOptions(dataset)
    recall, f1 = promote_version(name, 2, options).regressions
    assert (recall.name, recall.champion, recall.challenger) == ("recall", 1, 0.5)
    assert (f1.name, f1.champion, f1.challenger) == ("f1", 1, 2 / 3)
    assert get_champion_number(name) == 1
    assert promote_version(name, 2, options, force=True).outcome == "forced"
    assert get_champion_number(name) == 2
    tags = get_version(name, 2).tags
    records = [json.loads(tags[key]) for key in sorted(tags) if key.startswith("promotion.")]
    assert [record["outcome"] for record in records] == ["refused", "forced"]
    assert f1.model_dump() in records[0]["comparisons"][0]["figures"]


@pytest.mark.parametrize(("tolerance", "outcome"), [(0.49, "refused"), (0.5, "accepted")])
def test_promote_accepts_regression_within_tolerance(graph, dataset, name, tolerance, outcome):
    import_model(graph, name, threshold=0.8)
    options = ComparisonOptions(dataset, tolerance=tolerance)
    assert promote_version(name, 2, options).outcome == outcome


def test_promote_refuses_lower_recall_with_higher_f1(graph, name, tmp_path):
    dataset = write_color_dataset(tmp_path / "set", "val", [0.9, 0.9, 0.6, 0.6, 0.6, 0.6])
    for label_path in sorted(dataset.rglob("*.txt"))[-3:]:
        label_path.write_text("")
    import_model(graph, name, threshold=0.8)
    decision = promote_version(name, 2, ComparisonOptions(str(dataset)))
    [f1] = [metric for metric in decision.comparisons[0].figures if metric.name == "f1"]
    assert f1.challenger > f1.champion
    assert decision.outcome == "refused"
    [recall] = decision.regressions
    assert recall.format_cells() == [
        "recall",
        "1.00 (0.29 to 1.00)",
        "0.67 (0.09 to 0.99)",
        "worse",
    ]


@pytest.mark.parametrize("metric_name", ["val_recall", "train_recall"])
def test_promote_refuses_first_champion_with_zero_validation_recall(graph, tmp_path, metric_name):
    name, directory = f"m{uuid.uuid4().hex}", fetch_model(str(graph), tmp_path / "model").directory
    for model_name, recall in (name, 0), (f"{name}-weak", 0.1):
        with start_run(model_name) as run:
            run.log_metrics({1: {metric_name: recall}})
            register_model(directory, model_name, run_id=run.id)
    assert promote_version(f"{name}-weak").outcome == "first"
    assert "is refused. There is still no" in str(promote_version(name))
    assert get_version(name).aliases == []
    assert promote_version(name, force=True).outcome == "forced"
    assert get_champion_number(name) == 1


def test_compare_reports_promotion_figures_without_changing_registry(graph, dataset, name):
    with pytest.raises(SettingsError, match="is the champion"):
        run_cli("models", "compare", name)
    import_model(graph, name, threshold=0.8)
    versions = list_versions(name)
    result = run_cli("models", "compare", name, "--dataset", dataset)
    assert result["has_regression"]
    assert not run_cli("models", "compare", name, "--dataset", dataset, "--tolerance", 0.5)[
        "has_regression"
    ]
    assert list_versions(name) == versions
    decision = promote_version(name, 2, ComparisonOptions(dataset))
    assert result["comparisons"] == decision.model_dump(mode="json")["comparisons"]


def test_promote_requires_evaluation_data_unless_forced(graph, name):
    import_model(graph, name)
    with pytest.raises(SettingsError, match="Give --dataset"):
        promote_version(name)
    assert get_champion_number(name) == 1
    assert promote_version(name, 1).outcome == "unchanged"
    assert "Not compared" in str(promote_version(name, force=True))


def test_promote_excludes_challenger_training_images_for_both(graph, dataset, name, tmp_path):
    directory = fetch_model(str(graph), tmp_path / "model").directory
    training_set = write_color_dataset(tmp_path / "training", "train", [0.9])
    split_dataset(read_dataset(training_set)).write_duplicate_indexes(directory)
    register_model(directory, name, tags={"dataset": str(training_set)})
    with pytest.raises(SettingsError, match="new to both"):
        promote_version(name)
    assert set_challenger(name).aliases == ["challenger"]
    decision = promote_version(name, "@challenger", ComparisonOptions(dataset))
    assert decision.comparisons[0].basis.startswith("1 val images")
    assert get_version(name, 2).aliases == ["champion"]


def test_promote_rejects_species_change_even_when_forced(graph, name):
    import_model(graph, name)
    promote_version(name, force=True)
    import_model(graph, name, species="sheep")
    with pytest.raises(SettingsError, match=r"is for sheep.*serves cattle"):
        promote_version(name, force=True)
    assert import_model(graph, f"{name}-ewes", species="sheep").version == 1
    assert promote_version(f"{name}-ewes").outcome == "first"
    assert get_champion_number(name) == 2


def test_rollback_reverts_promotions_and_manual_alias_changes(graph, name):
    for _ in range(3):
        import_model(graph, name)
        promote_version(name, force=True)
    client = MlflowClient()
    client.delete_model_version(name, "3")
    client.set_registered_model_alias(name, "champion", "1")
    assert "made in MLflow" in str(roll_back_promotion(name))
    client.delete_registered_model_alias(name, "champion")
    assert [roll_back_promotion(name).champion for _ in range(3)] == [4, 2, 1]
    with pytest.raises(SettingsError, match="no earlier champion"):
        roll_back_promotion(name)
    assert get_champion_number(name) == 1
    assert get_version(name, 2).tags["promotion"] == "rolled_back"


@pytest.mark.parametrize(
    ("options", "message"),
    [({"classes": ["cow"]}, "no class 'cow'"), ({"threshold": 50}, "between 0 and 1")],
)
def test_import_model_rejects_invalid_options(graph, options, message):
    with pytest.raises(SettingsError, match=message):
        import_model(graph, **options)
