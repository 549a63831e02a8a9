# Tells actionlint about the runner labels in github-actions.yml.
self-hosted-runner:
  labels: [a100, h100]
