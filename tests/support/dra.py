"""ResourceSlices as NVIDIA's DRA driver publishes them."""

DRIVER = "gpu.nvidia.com"


def gpu(product="NVIDIA A100-SXM4-80GB", capability="8.0.0", driver="580.65.6", kind="gpu", profile=None):
    texts = {"type": "mig" if profile else kind, "productName": product, "profile": profile}
    numbers = {"cudaComputeCapability": capability, "driverVersion": driver}
    attributes = {name: {"string": value} for name, value in texts.items() if value}
    return attributes | {name: {"version": value} for name, value in numbers.items() if value}


def slice_spec(node, *gpus, generation=1):
    devices = [{"name": f"gpu-{number}", "attributes": attributes} for number, attributes in enumerate(gpus)]
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
