import pytest

from validator.sources import private_urls
from validator.util import credentials


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("HF_TOKEN", "abc"),
        ("apiKey", "written-out"),
        ("PGPASSWORD", "123456"),
        ("MYSQL_PWD", "nvidia"),
        ("GH_PAT", "anything"),
        ("GOOGLE_CREDENTIALS", '{"a": 1}'),
        ("AWS_SECRET_ACCESS_KEY", "/JalrXUtnFEMI7K7MDENGbPxRfiCY"),
        ("OPENAI_KEY", "my-own-value"),
        ("HF_TOKEN_PROD", "hunter22"),
        ("SECRET_KEY_BASE", "0a1b" * 16),
        ("ANY", "ghp_" + "a1B2" * 9),
        ("ANY", "https://ann:pw@host.test/simple"),
        ("ANY", "ann:pw@proxy.test:3128"),
        ("ANY", "https://host.test/a.whl?sig=abc"),
        ("ANY", "-----BEGIN RSA PRIVATE KEY-----"),
    ],
)
def test_a_secret_is_known_by_its_name_or_its_shape(name, value):
    assert credentials.is_secret(value, name)


@pytest.mark.parametrize("from_environment", [False, True])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("MAX_NEW_TOKENS", "512"),
        ("TOKEN_BUDGET", "1000000"),
        ("EOS_TOKEN", "</s>"),
        ("TOKENIZERS_PARALLELISM", "false"),
        ("USE_AUTH_TOKEN", "true"),
        ("AUTH_MODE", "oauth2-proxy"),
        ("TOKEN_TYPE", "sentencepiece"),
        ("KEY_PREFIX", "runs/exp1"),
        ("HF_TOKEN_PATH", "/run/secrets/hub"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/etc/google/account.json"),
        ("CUDA_KEYRING", "cuda-keyring_1.1-1_all.deb"),
        ("NVIDIA_GPGKEY_SUM", "d0664fbbdb8c32356d45de36c5984617217b2d0bef41b93ccecd326ba3b80c87"),
        ("BASE", "ubuntu:24.04@sha256:" + "0a" * 32),
        ("TORCH_CUDA_ARCH_LIST", "8.0;8.6 9.0+PTX"),
        ("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
        ("GIT_SHA", "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b"),
        ("MODEL", "meta-llama/Llama-3.1-8B-Instruct"),
        ("PIP_INDEX_URL", "https://mirror.test/artifactory/api/pypi/pypi-remote/simple"),
        ("REPO", "git+ssh://git@host.test/team/app.git"),
        ("ANY", "2.11.0"),
        ("ANY", "torch==2.11.0"),
    ],
)
def test_an_ordinary_value_is_none_whatever_its_name(name, value, from_environment):
    assert not credentials.is_secret(value, name, from_environment=from_environment)


@pytest.mark.parametrize("value", ["hunter2hunter2", "correct-horse", "https://hooks.test/T0/x7Gh2kPq9ZmB4tRw1"])
def test_a_value_that_could_be_either_is_a_secret_if_it_was_kept_out_of_the_matrix(value):
    assert (credentials.is_secret(value, "ANY"), credentials.is_secret(value, "ANY", from_environment=True)) == (
        False,
        True,
    )


def test_a_token_is_given_only_to_the_host_that_it_was_written_for(monkeypatch):
    monkeypatch.setattr(private_urls, "_tokens", {})
    monkeypatch.setenv("ENTITLEMENT", "open-sesame")
    monkeypatch.setenv("FEED", "ml")
    url = private_urls.filled("test", "https://own.test/${ENTITLEMENT}/${FEED}/simple")
    assert (url, private_urls.revealed(url)) == (
        "https://own.test/${ENTITLEMENT}/ml/simple",
        "https://own.test/open-sesame/ml/simple",
    )
    assert "open-sesame" not in private_urls.revealed("https://other.test/${ENTITLEMENT}/a.whl")
