import pytest

from validator.backends.kubernetes import nodes

GPU = "nvidia.com/gpu"
T4 = {
    "gpu.product": "Tesla-T4",
    "cuda.driver-version.full": "550.107.02",
    "gpu.compute.major": "7",
    "gpu.compute.minor": "5",
}


def node(name, labels=T4, arch="amd64", offers=None, system="linux"):
    named = {f"nvidia.com/{key}": value for key, value in labels.items()} | {"kubernetes.io/arch": arch}
    status = {"capacity": {GPU: "2"} if offers is None else offers, "nodeInfo": {"operatingSystem": system}}
    return {"metadata": {"name": name, "labels": named}, "status": status}


def only_class(*listed, resource=GPU):
    (found,) = nodes.census(listed, resource, every_node=False).classes
    return found


def test_model_driver_capability_and_cpu_each_make_a_class():
    listed = [
        node("b"),
        node("a"),
        node("model", T4 | {"gpu.product": "Quadro-RTX-4000"}),
        node("driver", T4 | {"cuda.driver-version.full": "550.107.03"}),
        node("capability", T4 | {"gpu.compute.minor": "0"}),
        node("cpu", arch="arm64"),
    ]
    assert {found.name: found.nodes for found in nodes.census(listed, GPU, every_node=False).classes} == {
        "Tesla-T4-550.107.02-cc7.5": ("a", "b"),
        "Tesla-T4-550.107.02-cc7.0": ("capability",),
        "Tesla-T4-550.107.02-aarch64": ("cpu",),
        "Tesla-T4-550.107.03": ("driver",),
        "Quadro-RTX-4000-550.107.02": ("model",),
    }


def test_old_and_new_driver_labels_meet_in_one_class_that_selects_both():
    old = {key: value for key, value in T4.items() if "driver" not in key}
    old |= {"cuda.driver.major": "550", "cuda.driver.minor": "107", "cuda.driver.rev": "02"}
    listed = [node("new"), node("old", old)]
    found = only_class(*listed)
    assert (found.driver, found.gpus) == ("550.107.02", 4)
    assert all(found.labels.items() <= each["metadata"]["labels"].items() for each in listed)


def test_nodes_outside_the_classes_are_accounted_for():
    half = {"gpu.product": "Tesla-T4"}
    listed = [node("bare", {}), node("half", half), node("broken", offers={GPU: "0"}), node("cpu", {}, offers={})]
    found = nodes.census(listed, GPU, every_node=False)
    assert ([each.name for each in found.classes], found.not_offering) == (["bare", "half"], ["broken"])


def test_a_mig_profile_has_its_own_product():
    resource, product = "nvidia.com/mig-1g.5gb", "A100-SXM4-40GB-MIG-1g.5gb"
    found = only_class(node("a", T4 | {"mig-1g.5gb.product": product}, offers={resource: "7"}), resource=resource)
    assert (found.product, found.gpus, found.gpus_per_node) == (product, 7, 1)


def test_replicas_of_one_gpu_are_not_several_devices():
    (device,) = only_class(node("a", T4 | {"gpu.replicas": "2"})).machine(with_gpus=True).devices
    assert (device.busy, device.uuid) == (True, "")


def test_without_gpus_a_class_claims_neither_gpu_nor_driver():
    machine = only_class(node("a")).machine(with_gpus=False)
    assert (machine.devices, machine.host.gpus, machine.host.driver) == ((), [], None)


def test_a_cluster_without_gpus_has_a_class_for_each_cpu():
    listed = [node("a"), node("b", arch="arm64"), node("c", system="windows")]
    assert [(found.arch, found.nodes) for found in nodes.without_gpus(listed)] == [
        ("aarch64", ("b",)),
        ("x86_64", ("a",)),
    ]


@pytest.mark.parametrize(
    ("label", "name", "same"),
    [
        ("Tesla-T4-SHARED", "Tesla T4", True),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb-SHARED", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", True),
        ("NVIDIA-A100-SXM4-40GB", "NVIDIA A100-SXM4-80GB", False),
        ("NVIDIA-A10", "NVIDIA A10G", False),
        ("NVIDIA-L40S", "NVIDIA L4", False),
    ],
)
def test_labels_spell_names_in_their_own_way(label, name, same):
    assert nodes.same_product(label, name) is same


@pytest.mark.parametrize(
    ("seen", "word"),
    [
        (("NVIDIA L4", "7.5", "550.107.02"), "NVIDIA L4"),
        (("Tesla T4", "8.9", None), "8.9"),
        ((None, None, "550.127.05"), "550.127.05"),
    ],
)
def test_a_contradiction_names_what_was_seen(seen, word):
    assert word in only_class(node("a")).contradiction(*seen)
    assert only_class(node("a")).contradiction("Tesla T4", "7.5", "550.107.02") is None
