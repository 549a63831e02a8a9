# Runs matrix.yaml on two kinds of GPU runner, merges the results, and holds them against a committed baseline.
# Copy it to .gitlab-ci.yml. Set the CI/CD variable VALIDATOR_SOURCE to what pip should install:
# a wheel's path, or git+URL@TAG of your copy of validator.
stages: [measure, gate]

default:
  before_script:
    - python3 -m venv .venv
    - . .venv/bin/activate
    - pip install "$VALIDATOR_SOURCE"

# For shell runners on GPU hosts, tagged with their GPU.
measure:
  stage: measure
  parallel:
    matrix:
      - GPU: [a100, h100]
  tags: [$GPU]
  timeout: 1h
  script:
    # One probe at a time, so that the timings can be compared.
    - validator run matrix.yaml --jobs 1 --out "results-$GPU"
  artifacts:
    when: always
    paths: [results-$GPU]

gate:
  stage: gate
  image: python:3.12
  when: always
  script:
    # Each report is named, so a runner that left none stops the gate.
    - validator report results-a100 results-h100 --out merged --gate
    # To start or renew the baseline, commit merged/report.json from a good run as baseline.json.
    - |
      if [ -f baseline.json ]; then
        validator diff baseline.json merged
      fi
  artifacts:
    when: always
    paths: [merged]
    reports:
      junit: merged/report.xml
