import pytest

from tests.support.matrices import matrix
from validator.matrix.model import Cell, Cluster, Expectation, Site, Target
from validator.util.errors import UsageError


def test_sections_may_stand_at_the_top_level():
    nested = matrix("matrix: {cuda: cu128, torch: [2.10, v2.10]}\nsettings: {network: host}")
    assert nested == matrix("cuda-version: [12.8]\npytorch: 2.10\nnetwork: host")
    assert nested.axes == {"cuda": ("12.8",), "torch": ("2.10",)}


def test_the_first_expectation_that_matches_counts():
    read = matrix("""
        expect:
          - {cuda: 12.6, torch: 2.7, verdict: pass}
          - {cuda: 12, cause: arch-not-in-wheel, reason: no kernels}
    """)
    assert read.expectation(Cell(cuda="12.6.3", torch="2.7.1")).verdict == "pass"
    wide = Expectation({"cuda": "12"}, "fail", "arch-not-in-wheel", "no kernels")
    assert read.expectation(Cell(cuda="12.6", torch="2.8")) == wide
    assert read.expectation(Cell(cuda="13.0", torch="2.7")) is None


def test_run_settings():
    read = matrix("suite: Quick\ntimeout: 90s\nrequire: ptx")
    assert (read.suite, read.timeout, read.require) == ("quick", 90, ("ptx",))


def test_paths_start_at_the_file_and_variables_wait():
    read = matrix("wheelhouse: wheels\nca_bundle: ~/ca.pem\nindex_url: ${INDEX}")
    assert read.site == Site(wheelhouse="/project/wheels", ca_bundle="~/ca.pem", index_url="${INDEX}")


def test_packages_are_told_apart():
    read = matrix("packages: ['lib>=1,<2', -r needs.txt, more.txt, dist/a-1-py3-none-any.whl, ., ../lib]")
    assert [(package.kind, package.text) for package in read.extras[0].packages] == [
        ("requirement", "lib>=1,<2"),
        ("requirements", "/project/needs.txt"),
        ("requirements", "/project/more.txt"),
        ("wheel", "/project/dist/a-1-py3-none-any.whl"),
        ("project", "/project"),
        ("project", "/lib"),
    ]


def test_overrides_add_to_their_cells_and_win():
    read = matrix("""
        env: {A: 1, B: 1.10, EMPTY: }
        system_packages: libgl1
        checks: [{name: smoke, run: old}]
        overrides:
          - {cuda: 13, env: {A: 2}, checks: [{name: smoke, command: new, optional: yes, timeout: 5}]}
        require: smoke
    """)
    old, new = (read.extras_for(Cell(cuda=cuda, torch="2.11")) for cuda in ("12.8", "13.0"))
    assert (old.env, new.env["A"], new.system_packages) == ({"A": "1", "B": "1.10", "EMPTY": ""}, "2", ("libgl1",))
    assert [(c.command, c.feature, c.timeout) for c in old.checks + new.checks] == [
        ("old", None, None),
        ("new", "smoke", 5),
    ]


def test_targets_and_cluster():
    read = matrix("""
        targets:
          - {driver: 535.104.05, gpu: A100}
          - {name: edge, driver-version: R580, gpu: 9.0, arch: arm64}
        kubernetes: {namespace: ci, pull-secrets: login, everyNode: true}
    """)
    assert read.targets == (Target("A100 on 535.104.05", "535.104.05", "A100"), Target("edge", "580", "9.0", "aarch64"))
    assert read.cluster == Cluster(namespace="ci", pull_secrets=("login",), every_node=True)


@pytest.mark.parametrize(
    ("line", "fix"),
    [
        ("troch: 2.8", "unknown key 'troch'.*did you mean 'torch'"),
        ("matrix: {cudann: 9}", "did you mean 'cudnn'"),
        ("matrix: {cuda: 13.0}", "given twice"),
        ("torch: []", "no values"),
        ("torch: [[2.8]]", "single value"),
        ("torch: newest", "latest, nightly"),
        ("exclude: [{}]", "at least one axis"),
        ("exclude: [2.8]", "`key: value` pairs"),
        ("exclude: {torch: '<2.8'}", "a range can stand on the torch axis only"),
        ("exclude: {flavor: 12}", "base, runtime or devel"),
        ("include: {image: app, torch: 2.8}", "tested as it is"),
        ("expect: {verdict: fail}", "which cells"),
        ("expect: {cuda: 12, verdict: error}", "fail, limited, skip, pass"),
        ("expect: {cuda: 12, cause: arch-not-in-weel}", "did you mean 'arch-not-in-wheel'"),
        ("require: [ptxx]", "did you mean 'ptx'"),
        ("suite: all", "quick, standard, full"),
        ("timeout: 0", "above 0"),
        ("timeout: 5m", "seconds"),
        ("index_url: mirror.test/simple", "https://"),
        ("base_image: 'mirror.test/cuda:{version}'", "unknown placeholder"),
        ("base_image: 'mirror.test/cuda:{cuda'", "not an image reference"),
        ("packages: ['a b']", "not a package"),
        ("packages: ['a @ https://ann:hunter22@mirror.test/a.whl']", "no login"),
        ("system_packages: ['a; b']", "one for each entry"),
        ("env: {CUDA_VISIBLE_DEVICES: 0}", "--gpus"),
        ("env: {A: 1, A: 2}", "given twice"),
        ("checks: {name: a}", "exactly one of"),
        ("checks: {name: identity, run: x}", "another name"),
        ("checks: {name: a, run: x, network: maybe}", "true or false"),
        ("overrides: {cuda: 12}", "one of packages"),
        ("targets: {gpu: A100}", "needs a driver"),
        ("targets: {gpu: A100, driver: 12.8}", "nvidia-smi"),
        ("targets: {gpu: A100, driver: 580, arch: ppc64le}", "x86_64 or aarch64"),
        ("kubernetes: {namespaces: a}", "did you mean 'namespace'"),
    ],
)
def test_a_mistake_names_its_line_and_fix(line, fix):
    with pytest.raises(UsageError, match=f"^m.yaml:2: .*{fix}") as raised:
        matrix(f"cuda: 12.8\n{line}")
    assert "hunter22" not in str(raised.value)
