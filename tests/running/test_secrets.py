"""Secrets stay out of every output, and hiding them damages no result."""

import json
import threading
from contextlib import suppress

import docker
import pytest

from tests.support.builders import cell
from validator import api
from validator.commands import build
from validator.model import Resolved


def test_a_secret_that_is_an_ordinary_word_changes_no_id_name_or_verdict(local_site):
    plain = local_site.run(checks=[{"name": "mine", "run": "true"}])
    words = {"CACHE_KEY": "cuda13", "DB_PASSWORD": "nvidia", "ON_MISSING_KEY": "unverified", "MY_TOKEN": "torch-import"}
    hidden = local_site.run(variables=words, checks=[{"name": "mine", "run": "echo $DB_PASSWORD; false"}])
    assert (hidden.cell["id"], hidden.cell["resolved"]["lock"]) == (plain.cell["id"], plain.cell["resolved"]["lock"])
    assert hidden.cell["loaded"] == plain.cell["loaded"]
    assert (hidden.checks()["torch-import"]["status"], hidden.checks()["mine"]["output"]) == ("pass", "***")
    assert plain.cell["id"] in hidden.stdout
    passing = local_site.run(variables=words)
    assert (passing.verdicts, api.exit_code(api.load_report(local_site.out))) == (["unverified"], 0)


def test_what_comes_from_the_environment_or_holds_a_login_reaches_no_format(local_site, tmp_path):
    variables = {
        "WHO": "${MY_NAME}",
        "DB_URL": "postgres://ann:s3cret-word@db/x",
        "API_KEY": "written-out",
        "HEADER": "Key written-out",
        "DATA": "${MY_FOLDER}",
        "PLAIN": "ordinary",
    }
    run = 'echo $WHO $DB_URL $HEADER $DATA; echo "password s3cret"-word; false'
    formats = [word for form in ("markdown", "csv", "junit", "html") for word in ("--save", form)]
    env = {"MY_NAME": "from-outside", "MY_FOLDER": tmp_path}
    outcome = local_site.run(*formats, variables=variables, checks=[{"name": "mine", "run": run}], env=env)
    everything = outcome.stdout + outcome.stderr + "".join(f.read_text() for f in outcome.out.rglob("*") if f.is_file())
    assert [secret for secret in ("from-outside", "s3cret-word", "written-out") if secret in everything] == []
    assert str(tmp_path) in outcome.checks()["mine"]["output"]
    assert outcome.cell["resolved"]["env"] == variables | {
        name: f"${{{name}}}" for name in ("DB_URL", "API_KEY", "HEADER")
    }


def test_neither_the_hosts_own_token_nor_the_start_of_a_secret_that_is_cut_off_is_shown(local_site):
    run = 'echo "$CI_JOB_TOKEN $KEYBOARD"; printf "%1990s %s" padding $LONG_TOKEN; false'
    env = {"CI_JOB_TOKEN": "job-0123456789", "KEYBOARD": "english"}
    checks = [{"name": "mine", "run": run}]
    outcome = local_site.run(variables={"LONG_TOKEN": "abcdefgh-12345678"}, checks=checks, env=env)
    assert outcome.checks()["mine"]["output"].split() == ["***", "english", "padding"]
    log = (outcome.out / outcome.cell["log"]).read_text()
    assert [secret for secret in ("job-0123", "abcdefgh") if secret in log] == []


def test_a_value_that_an_earlier_release_saved_redacted_stays_out_of_an_image():
    saved = cell(resolved=Resolved(torch="2.11.0+cu130", env={"DB_URL": "postgres://***@db/x", "A": "b"}))
    assert build.additions_of(saved, api.parse_matrix("torch: 2.11\ncuda: 13.0"), to_test=True).env == {"A": "b"}


@pytest.mark.engine
@pytest.mark.empty_store
def test_no_container_shows_a_proxys_password_or_a_secret_variable(docker_site):
    seen, done = {}, threading.Event()

    def watch():
        while not done.wait(0.05):
            for container in docker_site.containers():
                with suppress(docker.errors.NotFound):
                    seen[container["Id"]] = json.dumps(docker_site.client.api.inspect_container(container["Id"]))

    watcher = threading.Thread(target=watch)
    watcher.start()
    checks = [{"name": "online", "network": True, "run": 'echo $https_proxy | grep -q "ann:hunter"22@'}]
    proxy = {"https_proxy": "http://ann:hunter22@127.0.0.1:9", "no_proxy": "127.0.0.1"}
    outcome = docker_site.run(checks=checks, variables={"MY_TOKEN": "hunter33"}, **proxy)
    shell = docker_site.cli(
        "shell", outcome.cell["id"], *docker_site.flags, "--", "sh", "-c", "echo $MY_TOKEN; sleep 1"
    )
    done.set()
    watcher.join()
    assert (outcome.verdicts, shell.stdout.strip()) == (["unverified"], "hunter33"), outcome
    assert any("installer.py" in details for details in seen.values())
    assert not any("hunter" in details for details in seen.values())


def test_the_saved_command_loses_its_secrets_and_nothing_else(local_site):
    base = "base_image=ubuntu:24.04@sha256:" + "0a" * 32
    flags = ["--set", "https_proxy=ann:hunter22@127.0.0.1:9", "--set", "no_proxy=127.0.0.1"]
    flags += ["--set", "python_mirror=https://mirror.test/?token=hunter33", "--set", base]
    command = local_site.run(*flags).report["command"]
    assert {"https_proxy=127.0.0.1:9", base} <= set(command)
    assert "hunter" not in (local_site.out / "report.json").read_text()
