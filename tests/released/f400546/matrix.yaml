# Uses the keys that this release added to matrix format 1, apart from `dockerfile`, which does not go with `packages`.
cuda: [12.8, 13.0]
torch: ">=2.10,<=2.11"
sweep: 200
seed: 7
speed: true
ignore: [xformers, /opt/tools/*]
packages:
  - -r requirements.txt
  - -c constraints.txt
  - uv.lock[gpu]
  - --extra-index-url https://ci:${INDEX_TOKEN}@example.org/simple
  - --find-links https://example.org/wheels/
slurm:
  partitions: [big, small]
  gpu_types: [h100]
  account: vision
  srun_options: [--qos=high]
