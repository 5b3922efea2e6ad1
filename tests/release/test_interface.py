"""Released names that can be checked without running a job."""

import ast
import inspect
import io
import json
import re
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import typer
from ruamel.yaml import YAML

import penwatch
from penwatch.architectures.cebd_yolo import CebdOptions
from penwatch.architectures.ewe_yolov3 import EweOptions
from penwatch.bootstrap.job import Candidate
from penwatch.bootstrap.ranking import CandidateSet
from penwatch.cli import app
from penwatch.demo import DemoResult
from penwatch.evaluation.events import EventScore
from penwatch.kube.schedules import Deployment
from penwatch.onboarding.check_report import CheckReport
from penwatch.onboarding.init import InitResult
from penwatch.pipeline.run import ReportedDay
from penwatch.pipeline.shadow import ShadowDay
from penwatch.promotion import Decision
from penwatch.registry import set_challenger
from penwatch.schemas.model_card import ModelCard
from penwatch.simulation import Stretch, TrueEvent
from penwatch.site.settings import Site
from penwatch.training.recipes import Recipe, choose_recipe
from tests.release.snapshot import assert_snapshot

REPOSITORY_ROOT = Path(__file__).parents[2]
# Commands that are slow to run, or whose lists of results can be empty.
RESULT_MODELS = {
    "bootstrap": Candidate,
    "check": CheckReport,
    "demo": DemoResult,
    "init": InitResult,
    "models promote": Decision,
    "run": ReportedDay,
    "run --shadow": ShadowDay,
    "schedule": Deployment,
    "score": EventScore,
}
INPUT_MODELS = {
    "site file": Site,
    "card.json": ModelCard,
    "--set": Recipe,
    "--option cebd-yolo": CebdOptions,
    "--option ewe-yolov3": EweOptions,
}
# The positional argument count and the keywords of each call. The names are strings, so that a
# refactoring tool does not rename them together with the source.
DOCUMENTED_CALLS = {
    "penwatch.datasets.read_dataset": (1, ""),
    "penwatch.datasets.split_dataset": (1, "shares seed"),
    "penwatch.kube.launcher.run_ray_job": (1, ""),
    "penwatch.query.asking.ask": (2, ""),
    "penwatch.registry.set_challenger": (0, "name version"),
    "penwatch.simulation.Barn": (0, "look_seed hay_rack"),
    "penwatch.simulation.Stretch": (0, "started_at duration_s mounts night offline looped"),
    "penwatch.simulation.plan_demo": (0, ""),
    "penwatch.simulation.plan_morning": (1, ""),
    "penwatch.simulation.record": (3, "seed"),
    "penwatch.simulation.recorder.encode": (1, "fps key_every params"),
    "penwatch.simulation.recorder.write_hikvision": (2, "codec started_at"),
    "penwatch.simulation.recorder.write_mp4": (2, "codec width height"),
    "penwatch.simulation.write_dataset": (2, "seed"),
    "penwatch.storage.layout.Output": (2, ""),
    "penwatch.tables.reading.read_day": (2, ""),
}


def list_parameters(command, command_name="penwatch"):
    """Arguments are identified by position, as their Python names are not released."""
    yield command_name
    arguments = [
        parameter for parameter in command.params if parameter.param_type_name == "argument"
    ]
    for parameter in command.params:
        if parameter in arguments:
            names = [f"argument {arguments.index(parameter)}"]
        else:
            names = parameter.opts + parameter.secondary_opts
        if getattr(parameter, "is_flag", False):
            arity = "flag"
        else:
            arity = "repeated" if parameter.multiple or parameter.nargs == -1 else "single"
        default = "required" if parameter.required else f"default={parameter.default}"
        yield from (f"{command_name} {name}: {arity}, {default}" for name in names)
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from list_parameters(subcommand, f"{command_name} {name}")


def list_schema_entries(model, mode):
    """List the key paths and enum values of `model`; for `mode="validation"`, defaults too."""
    root = model.model_json_schema(mode=mode)

    def visit_schema(schema, path):
        if "$ref" in schema:
            yield from visit_schema(root["$defs"][schema["$ref"].rpartition("/")[2]], path)
        for value in schema.get("enum", []):
            yield f"{path} can be {value}"
        for variant in schema.get("anyOf", []):
            yield from visit_schema(variant, path)
        for keyword, suffix in ("items", "[]"), ("additionalProperties", ".*"):
            if isinstance(schema.get(keyword), dict):
                yield from visit_schema(schema[keyword], path + suffix)
        for name, child in schema.get("properties", {}).items():
            child_path = f"{path}.{name}".removeprefix(".")
            yield child_path
            if mode == "validation" and "default" in child:
                yield f"{child_path} = {json.dumps(child['default'])}"
            yield from visit_schema(child, child_path)

    return visit_schema(root, "")


def list_pipeline_entries(spec):
    for name, parameter in spec["root"]["inputDefinitions"]["parameters"].items():
        default = json.dumps(parameter.get("defaultValue"))
        yield f"parameter {name}: {parameter['parameterType']} = {default}"
    for component in spec["root"], *spec["components"].values():
        for name, task in component.get("dag", {}).get("tasks", {}).items():
            yield f"task {name}: {task['taskInfo']['name']}"
    yield f"pipeline {spec['pipelineInfo']['name']}"


@pytest.fixture(scope="module")
def string_literals():
    """Every string literal of the package, with `{}` for each replacement field of an f-string."""
    literals = set()
    for path in Path(penwatch.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.JoinedStr):
                parts = (
                    part.value if isinstance(part, ast.Constant) else "{}" for part in node.values
                )
                literals.add("".join(parts))
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                literals.add(node.value)
    return literals


def test_commands_flags_and_defaults():
    assert_snapshot("commands", list_parameters(typer.main.get_command(app)))


@pytest.mark.parametrize("command", RESULT_MODELS)
def test_json_output_schema(command):
    entries = list_schema_entries(RESULT_MODELS[command], "serialization")
    assert_snapshot(f"json schema: {command}", entries)


@pytest.mark.parametrize("name", INPUT_MODELS)
def test_input_keys_and_defaults(name):
    assert_snapshot(f"keys: {name}", list_schema_entries(INPUT_MODELS[name], "validation"))


@pytest.mark.parametrize("name", ["compact", "same-cameras", "ewe-yolov3", "cebd-yolo"])
def test_recipe_values(name):
    values = choose_recipe(name, {}).model_dump(by_alias=True)
    assert_snapshot(f"recipe: {name}", [f"{key}={value}" for key, value in values.items()])


@pytest.mark.parametrize("name", ["nightly", "backfill", "retrain"])
def test_kubeflow_parameters_and_tasks(name):
    """Another test checks that the compiled files match their source."""
    text = (REPOSITORY_ROOT / f"pipelines/compiled/{name}.yaml").read_text("utf-8")
    spec = next(iter(YAML(typ="safe").load_all(text)))
    assert_snapshot(f"kubeflow: {name}", list_pipeline_entries(spec))


def test_bootstrap_npz_keys_keep_field_order():
    arrays = [np.full(1, index) for index in range(5)]
    with np.load(io.BytesIO(CandidateSet(*arrays).to_bytes())) as stored:
        assert_snapshot("npz keys: bootstrap", [f"{int(stored[key][0])} {key}" for key in stored])


def test_environment_variables(string_literals):
    names = [text for text in string_literals if re.fullmatch(r"PENWATCH_[A-Z_]+", text)]
    manifests = [path for path in (REPOSITORY_ROOT / "k8s").rglob("*") if path.is_file()]
    for path in manifests:
        names += re.findall(r"PENWATCH_[A-Z_]+", path.read_text("utf-8"))
    assert_snapshot("environment variables", names)


@pytest.mark.parametrize("section", ["literals: stored reasons", "literals: other stored names"])
def test_stored_strings_are_in_source(string_literals, section):
    """Many of these need a rare recording or a long training, so only the literal is checked."""
    assert_snapshot(section, string_literals)


@pytest.mark.parametrize("name", DOCUMENTED_CALLS)
def test_documented_call_matches_signature(name):
    module_name, _, member_name = name.rpartition(".")
    signature = inspect.signature(getattr(import_module(module_name), member_name))
    positional_count, keywords = DOCUMENTED_CALLS[name]
    signature.bind(*[None] * positional_count, **dict.fromkeys(keywords.split()))


def test_documented_positional_parameters_keep_order():
    for member, expected in (
        (set_challenger, "name version"),
        (Stretch, "started_at duration_s mounts night offline"),
        (TrueEvent, "pen started_at ended_at cameras"),
    ):
        assert " ".join(inspect.signature(member).parameters).startswith(expected)


def test_documented_exception_is_importable():
    assert issubclass(import_module("penwatch.tables.reading").MixedTablesError, Exception)
