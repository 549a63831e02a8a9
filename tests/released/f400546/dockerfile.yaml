cuda: [12.8, 13.0]
torch: 2.10
dockerfile:
  path: docker/Dockerfile
  context: .
  target: runtime
  args: {RELEASE: "{torch}", FLAVOR: "${FLAVOR}", CUDA_INDEX: "https://example.org/whl/{build}"}
  secrets: {token: "${HF_TOKEN}", netrc: ci/netrc}
