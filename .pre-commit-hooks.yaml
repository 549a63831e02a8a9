- id: audit
  name: Audit the lock for GPU hosts
  description: Fails if the locked packages cannot run on the hosts that `args` names with --gpu and --driver.
  entry: validator audit
  language: python
  files: (^|/)(uv\.lock|poetry\.lock|pylock(\.[^./]+)?\.toml|requirements\.txt)$
  require_serial: true
