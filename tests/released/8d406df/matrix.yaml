# Uses every key of matrix format 1.
matrix:
  cuda-version: [cu128, "13.0"]
  cudnn: [bundled, 9.20]
  pytorch: [2.10, 2.14.1]
  python: 3.12
  os: ubuntu24.04
  flavor: runtime
  image: example.org/team/trainer:1
  exclude:
    - {cuda: 12.8, torch: 2.14.1}
  include:
    - {cuda: 13.1, torch: 2.11.0, cudnn: image, flavor: devel}
expect:
  - {torch: 2.14.1, cudnn: 9.20, verdict: fail, cause: cudnn-version-incompatible, reason: too old}
require: [ptx, hub]
suite: quick
timeout: 90s
packages: [tqdm>=4]
system_packages: [libgl1]
env: {GREETING: hello, HF_TOKEN: "${HF_TOKEN}"}
checks:
  - {name: hub, run: echo $GREETING, network: true, optional: true, feature: hub, timeout: 5}
overrides:
  - {cuda: 13.1, packages: [six], env: {GREETING: hi}}
targets:
  - {name: old, gpu: A100, driver: 535.104.05, arch: x86_64}
kubernetes:
  registry: example.org/team/validator
  context: lab
  namespace: gpu
  selector: pool=gpu
  resource: nvidia.com/gpu
  runtime_class: nvidia
  tolerations: [gpu:NoSchedule]
  pull_secrets: [login]
  every_node: true
settings:
  base_image: example.org/cuda
  index_url: https://example.org/simple
  torch_index_url: https://example.org/whl
  apt_mirror: https://example.org/apt
  python_mirror: https://example.org/python
  wheelhouse: wheels
  ca_bundle: ca.pem
  http_proxy: http://proxy.example.org:3128
  https_proxy: http://proxy.example.org:3128
  no_proxy: localhost
  network: host
