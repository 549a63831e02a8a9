import json
import re
import runpy
from pathlib import Path

import pytest
import yaml
from jsonschema.validators import validator_for

from tests.support.builders import awkward
from validator.matrix import document, reader
from validator.matrix.schema import schema as matrix_schema
from validator.reports.files import schema as report_schema
from validator.util.errors import UsageError

ROOT = Path(__file__).parents[2]
EVERYTHING = """
matrix:
  cuda: [12.8, cu130]
  torch: "2.10"
  exclude: {cuda: 12.8}
  include: [{image: "a/b:c"}]
expect: [{cuda: 13.0, verdict: limited, cause: arch-not-in-wheel, reason: known}]
require: ptx
suite: quick
timeout: 30s
packages: [numpy]
env: {A: 1, B: }
checks: [{name: ours, run: "true", files: a.py, optional: true, network: no, timeout: 5}]
overrides: [{torch: 2.10, system_packages: libgl1}]
targets: [{driver: 535.104.05, gpu: 8.6}]
kubernetes: {namespace: ci, every_node: true, tolerations: [gpu]}
settings: {index_url: "https://wheels.example/simple"}
"""


def problems(schema, data):
    validator_for(schema).check_schema(schema)
    return [error.message for error in validator_for(schema)(schema).iter_errors(data)]


def read(text):
    return reader.from_tree(document.parse(text, "matrix.yaml"), "matrix.yaml", ROOT)


@pytest.mark.parametrize(("name", "schema"), [("matrix", matrix_schema), ("report", report_schema)])
def test_the_published_schemas_are_current(name, schema):
    path = f"schemas/{name}.schema.json"
    assert json.loads((ROOT / path).read_text()) == schema(), f"run: validator schema {name} > {path}"


def test_the_report_schema(tmp_path):
    data = json.loads(awkward(tmp_path).to_json())
    assert problems(report_schema(), data) == []
    data["cells"][0]["verdict"] = "fine"
    assert len(problems(report_schema(), data)) == 1


@pytest.mark.parametrize(
    "text",
    [EVERYTHING, *(path.read_text() for path in (*ROOT.glob("matrix.yaml"), ROOT / "examples/matrix.yaml"))],
    ids=len,
)
def test_the_schema_and_the_reader_accept_the_same(text):
    assert read(text).axes
    assert problems(matrix_schema(), yaml.safe_load(text)) == []


@pytest.mark.parametrize(
    "text",
    [
        "cudaa: 12.8",
        "cuda: []",
        "suite: huge",
        "timeout: 0",
        "include: [{}]",
        "expect: [{verdict: fail}]",
        "expect: [{cuda: 12.8, verdict: error}]",
        "checks: [{name: a, run: b, script: c}]",
        "overrides: [{cuda: 12.8}]",
        "targets: [{gpu: A100}]",
    ],
)
def test_the_schema_and_the_reader_refuse_the_same(text):
    assert problems(matrix_schema(), yaml.safe_load(text))
    with pytest.raises(UsageError):
        read(text)


@pytest.mark.parametrize(
    ("place", "path"),
    [
        ("zzz: 1", ""),
        ("matrix: {zzz: 1}", "properties.matrix"),
        ("settings: {zzz: 1}", "properties.settings"),
        ("include: {zzz: 1}", "$defs.row"),
        ("expect: {zzz: 1}", "$defs.expectation"),
        ("overrides: {zzz: 1}", "$defs.override"),
        ("checks: {zzz: 1}", "$defs.check"),
        ("targets: {zzz: 1}", "$defs.target"),
        ("kubernetes: {zzz: 1}", "$defs.cluster"),
    ],
)
def test_the_schema_has_exactly_the_readers_keys(place, path):
    with pytest.raises(UsageError) as refusal:
        read(place)
    part = matrix_schema()
    for key in filter(None, path.split(".")):
        part = part[key]
    assert set(part["properties"]) == set(re.search("use one of: (.*)", str(refusal.value))[1].split(", "))


def test_the_manual_has_the_current_fields_of_a_report():
    page = runpy.run_path(ROOT / "scripts/document_fields.py")["page"]()
    assert page == (ROOT / "docs/reports.md").read_text("utf-8"), "run: make docs"
    names = {name for model in report_schema()["$defs"].values() for name in model["properties"]}
    assert [name for name in names if not re.search(rf"`{name}(\[\])?`", page)] == []
