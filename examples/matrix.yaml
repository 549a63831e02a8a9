# yaml-language-server: $schema=../schemas/matrix.schema.json
# The matrix that the CI examples run. Copy it to the root of your repository.
matrix:
  cuda: [12.8, 13.0]
  cudnn: [bundled, 9.24]
  torch: [2.11.0]
require: [ptx]
