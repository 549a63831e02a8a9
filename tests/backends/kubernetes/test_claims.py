import pytest

from tests.support.dra import gpu, slice_spec
from validator.backends.kubernetes import nodes

GPU = "nvidia.com/gpu"
V1, _, V1BETA1 = nodes.API_VERSIONS


def census(*specs, capacity=None, every_node=False, version=V1):
    listed = [{"metadata": {"name": "a"}, "status": {"capacity": capacity or {}}}]
    return nodes.census(listed, GPU, every_node, nodes.offers([{"spec": spec} for spec in specs], version, GPU))


@pytest.mark.parametrize(
    ("published", "driver"), [("580.65.6", "580.65.06"), ("570.26.0", "570.26"), ("550.127.8", "550.127.08")]
)
def test_a_driver_is_written_as_the_probe_will_see_it(published, driver):
    (found,) = census(slice_spec("a", gpu(driver=published))).classes
    assert (found.name, found.capability) == (f"NVIDIA-A100-SXM4-80GB-{driver}", "8.0")
    assert found.contradiction("NVIDIA A100-SXM4-80GB", "8.0", driver) is None
    assert found.contradiction("NVIDIA A100-SXM4-80GB", "8.0", "535.104.05")


def test_only_whole_gpus_of_a_pools_newest_generation_count():
    stale = slice_spec("a", gpu(driver="535.104.5"))
    newest = [slice_spec("a", gpu(), gpu(kind="vfio"), generation=2), slice_spec("a", gpu(), generation=2)]
    (found,) = census(stale, *newest, slice_spec("not-selected", gpu())).classes
    assert (found.driver, found.gpus, found.nodes) == ("580.65.06", 2, ("a",))


def test_the_device_plugin_comes_first_unless_it_offers_none():
    (found,) = census(slice_spec("a", gpu()), capacity={GPU: "1"}, every_node=True).classes
    assert found.claim is None
    assert census(slice_spec("a", gpu()), capacity={GPU: "0"}).classes[0].claim


def test_each_model_of_a_node_is_a_class_of_its_own():
    found = census(slice_spec("a", gpu(), gpu("Tesla T4", "7.5.0")), every_node=True).classes
    assert [each.name for each in found] == ["a-NVIDIA-A100-SXM4-80GB", "a-Tesla-T4"]


def test_gpus_that_are_not_described_are_claimed_all_the_same():
    bare = slice_spec("a", gpu(None, None, None))
    assert census(bare).classes[0].claim.request(1)["exactly"]["selectors"] == []


def test_the_first_beta_nests_a_devices_facts_and_not_a_request():
    spec = slice_spec("a") | {"devices": [{"name": "gpu-0", "basic": {"attributes": gpu()}}]}
    request = census(spec, version=V1BETA1).classes[0].claim.request(2)
    assert (request["deviceClassName"], request["count"]) == ("gpu.nvidia.com", 2)
