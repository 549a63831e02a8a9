"""The JSON Schema of report.json, made from the result model."""

from typing import Any

from validator.model import Report


def schema() -> dict[str, Any]:
    generated = Report.model_json_schema(by_alias=True)
    del generated["properties"]["tool"]["default"]  # It changes with every release.
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **generated,
        "title": "validator report",
        "required": ["schema", "cells"],
    }
