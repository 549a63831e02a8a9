import pytest

from validator import api
from validator.backends.interface import Workload
from validator.backends.slurm import fleet
from validator.backends.slurm.nodes import Node, NodeClass, Partition
from validator.matrix.model import Slurm
from validator.util.errors import HostError, UsageError

PARTITION = Partition("gpu", minutes=120)


def asked(*own, cells=1, checks=(), megabytes=512_000, gpu_type="a100", others=()):
    node = Node("n1", PARTITION, {gpu_type: 4}, "idle", 32, megabytes, ())
    node_class = NodeClass("gpu-a100", PARTITION, (node,), "a100", gpu_type, others)
    words = fleet.srun_options(node_class, Slurm(srun_options=own), Workload(cells, 600 * cells, set(checks)), 16)
    return dict(word.partition("=")[::2] for word in words)


def test_a_job_asks_for_its_cells_and_at_most_for_its_gpus_share_of_the_node():
    one, many = asked(), asked(cells=100)
    assert [one[name] for name in ("--gres", "--cpus-per-task", "--mem", "--time")] == [
        "gpu:a100:1",
        "2",
        "8192M",
        "20",
    ]
    assert [many[name] for name in ("--cpus-per-task", "--mem", "--time")] == ["8", "16384M", "120"]
    assert "--mem" not in asked(megabytes=1)


def test_the_nccl_check_gets_two_gpus_but_never_two_mig_instances():
    assert asked(checks=["nccl"])["--gres"] == "gpu:a100:2"
    assert asked(checks=["nccl"], gpu_type="3g.40gb")["--gres"] == "gpu:3g.40gb:1"


def test_the_users_options_win_over_the_defaults_and_do_not_clash_with_them():
    found = asked("--time=5 --mem-per-gpu=9G", "--cpus-per-gpu=3", "-x bad[1-2]", "--comment='a; $(b)'", others=("o",))
    assert (found["--time"], found["--exclude"], found["--comment"]) == ("5", "bad[1-2],o", "a; $(b)")
    assert not {"--mem", "--cpus-per-task"} & found.keys()


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("qos=high", "is not an option of srun"),
        ("--qos=high now", "is not an option of srun"),
        ("--comment='open", "cannot be read"),
        ("-pgpu", "own --partition"),
        ("--gres gpu:4", "--gpu-type"),
        ("--export=ALL,TOKEN=x", "`env` in the matrix"),
        ("-o out.txt", "its input and output"),
    ],
)
def test_an_option_that_would_break_the_job_is_refused(option, words):
    with pytest.raises(UsageError, match=words):
        asked(option)


@pytest.mark.parametrize(
    ("environ", "fit"),
    [
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "16384"}, 4),
        ({"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "1024"}, 2),
        ({"SLURM_CPUS_ON_NODE": "1"}, 1),
    ],
)
def test_the_probes_fit_into_what_the_job_was_given(environ, fit):
    assert fleet.probes_that_fit(environ) == fit


def test_the_matrix_holds_the_settings_and_a_missing_srun_is_named(monkeypatch, tmp_path):
    matrix = api.parse_matrix("torch: 2.11\ncuda: 13.0\nslurm: {partitions: gpu, account: 0042, srun-options: [-t 5]}")
    assert matrix.slurm == Slurm(partitions=("gpu",), account="0042", srun_options=("-t 5",))
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(HostError, match=r"needs srun, which is not on PATH \[slurm-missing\]"):
        api.run(matrix, slurm=True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--partition", "gpu"], "--partition is for Slurm; add --slurm"),
        (["run", "--slurm", "--account", ""], "--account has no value"),
        (["run", "--slurm", "--backend", "docker"], "--backend local or --backend apptainer"),
        (["run", "--slurm", "--gpus", "0"], "Slurm picks the GPU"),
        (["shell", "any", "--slurm"], "srun --gres=gpu:1 --pty bash"),
    ],
)
def test_flags_that_do_not_go_together(cli, tmp_path, arguments, words):
    (tmp_path / "matrix.yaml").write_text("cuda: 13.0\ntorch: 2.11")
    done = cli(*arguments)
    assert done.returncode == 2 and words in done.stderr, done.stderr
