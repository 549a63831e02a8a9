# `make run` runs this. On the local backend it needs only PyPI, which has one CUDA build of each torch.
matrix:
  cuda: [12.8, 13.0]
  cudnn: [bundled, 9.20]  # bundled is the one that torch pins
  torch: [2.10, 2.14]
  exclude:                # These two builds are on the PyTorch index only.
    - {cuda: 12.8, torch: 2.14}
    - {cuda: 13.0, torch: 2.10}

expect:
  - cudnn: 9.20
    torch: 2.14
    verdict: fail
    cause: cudnn-version-incompatible
    reason: torch 2.14 is compiled against cuDNN 9.24
