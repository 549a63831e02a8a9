import json
import re
from dataclasses import replace

import pytest

from validator.backends.interface import WAIT_VARIABLE
from validator.backends.kubernetes import manifests
from validator.backends.kubernetes.api import TimeLimits
from validator.backends.kubernetes.images import layered
from validator.backends.kubernetes.manifests import Request
from validator.backends.kubernetes.nodes import NodeClass
from validator.backends.launch import Launch
from validator.matrix.model import Cluster
from validator.model import Pin
from validator.util.errors import CellProblem, UsageError

REQUEST = Request(
    "cell", NodeClass("t4", "x86_64", ("a", "b")), "localhost/a:1", Launch(["probe"], 60, {"p": b"x"}), gpus=1
)


def template(launch=REQUEST, **settings):
    return manifests.job("name", "run", launch, Cluster(**settings), TimeLimits())["spec"]["template"]


def test_settings_reach_the_pod():
    resource = "nvidia.com/gpu.shared"
    pod = template(resource=resource, runtime_class="nvidia", pull_secrets=("login",), tolerations=("spot",))["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {resource: "1"}
    assert (pod["runtimeClassName"], pod["imagePullSecrets"]) == ("nvidia", [{"name": "login"}])
    assert [each["key"] for each in pod["tolerations"]] == ["nvidia.com/gpu", resource, "spot"]


def test_only_a_pod_without_a_gpu_is_told_which_gpus_it_sees():
    assert "NVIDIA_VISIBLE_DEVICES" not in json.dumps(template())
    (container,) = template(replace(REQUEST, gpus=0))["spec"]["containers"]
    assert {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"} in container["env"]


@pytest.mark.parametrize(("image", "policy"), [("localhost/a:1", "Always"), ("localhost/a@sha256:0", "IfNotPresent")])
def test_a_tag_is_never_taken_from_a_nodes_cache(image, policy):
    assert template(replace(REQUEST, image=image))["spec"]["containers"][0]["imagePullPolicy"] == policy


def test_secrets_travel_in_a_secret():
    launch = replace(REQUEST, secret=True)
    assert (launch.files_kind, manifests.files("name", "run", launch, "uid")["kind"]) == ("secrets", "Secret")
    assert template(launch)["spec"]["volumes"][0]["secret"]["secretName"] == "name"


def test_files_beyond_a_configmaps_size_are_refused():
    with pytest.raises(CellProblem) as raised:
        manifests.check_size(replace(REQUEST, launch=Launch([], files={"probe.pyz": bytes(1 << 20)})))
    assert raised.value.cause == "probe-too-large"


@pytest.mark.parametrize("cell", ["cuda13.0-torch2.8.0+cu126", "image:localhost/" + "A_" * 80, "", "é"])
def test_a_jobs_name_is_a_valid_label(cell):
    assert re.fullmatch(r"[a-z][a-z0-9-]{0,61}[a-z0-9]", manifests.job_name(cell, "0123456789ab"))


def test_tolerations_are_spelled_as_taints():
    assert manifests.toleration("spot") == {"key": "spot", "operator": "Exists"}
    expected = {"key": "example.com/team", "operator": "Equal", "value": "a", "effect": "NoExecute"}
    assert manifests.toleration("example.com/team=a:NoExecute") == expected
    with pytest.raises(UsageError, match="NoSchedule"):
        manifests.toleration("spot:noschedule")


@pytest.mark.parametrize("text", ["soon", "0", "inf", "nan"])
def test_a_wait_must_have_an_end(monkeypatch, text):
    monkeypatch.setenv(WAIT_VARIABLE, text)
    with pytest.raises(UsageError, match=WAIT_VARIABLE):
        TimeLimits.from_environment()


def test_what_a_matrix_varies_is_layered_last():
    sizes = {"nvidia-cudnn-cu13": 400, "torch": 500, "numpy": 16, "triton": 200, "nvidia-cublas": 400}
    pins = [Pin(name=name, version="1", url="", size=size << 20) for name, size in sizes.items()]
    assert [pin.name for pin in layered(pins)] == ["nvidia-cublas", "triton", "torch", "nvidia-cudnn-cu13"]
