name: Audit a lock for GPU hosts
description: Tells whether the packages of a lock or a requirements file can run on your GPUs and drivers. It needs no GPU.
inputs:
  files:
    description: The locks, requirements files or pins to audit, one on each line.
    required: true
  gpu:
    description: The hosts' GPUs, with commas between them, such as A10G,H100.
    required: true
  driver:
    description: One driver for each GPU, or one for them all, such as 550,580.
    required: true
  python:
    description: The Python that the files are resolved for. By default it is one that they accept.
    default: ""
  strict:
    description: If true, the step also fails for the verdict `limited`.
    default: "false"
runs:
  using: composite
  steps:
    - name: Install validator
      shell: bash
      run: |
        python3 -m venv "$RUNNER_TEMP/validator"
        "$RUNNER_TEMP/validator/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Audit
      shell: bash
      env:
        FILES: ${{ inputs.files }}
        GPU: ${{ inputs.gpu }}
        DRIVER: ${{ inputs.driver }}
        PYTHON: ${{ inputs.python }}
        STRICT: ${{ inputs.strict }}
      run: |
        mapfile -t targets < <(grep . <<<"$FILES")
        flags=(--gpu "$GPU" --driver "$DRIVER")
        [ -z "$PYTHON" ] || flags+=(--python "$PYTHON")
        [ "$STRICT" != true ] || flags+=(--strict)
        "$RUNNER_TEMP/validator/bin/validator" audit "${flags[@]}" -- "${targets[@]}"
