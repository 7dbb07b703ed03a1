"""./dev and the choice of files for clang-tidy, with stand-ins for the tools that they call."""

import os
import shutil
import subprocess

import pytest

# What ./dev needs of the system. Its PATH holds only these and a test's stand-ins.
BASICS = ["bash", "env", "cat", "dirname", "fold"]


@pytest.fixture
def dev(repository, tmp_path):
    """dev(arguments, tool=script, ...) gives the finished process and the stand-ins' calls."""
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in BASICS:
        (tools / name).symlink_to(shutil.which(name))
    shutil.copy(repository / "dev", tmp_path)
    calls = tmp_path / "calls"
    calls.touch()

    def run(*arguments, **stand_ins):
        for key, script in stand_ins.items():
            tool = tools / key.replace("_", "-")
            tool.write_text(f'#!/usr/bin/env bash\necho "{tool.name} $*" >>"{calls}"\n{script}\n')
            tool.chmod(0o755)
        result = subprocess.run(
            [tmp_path / "dev", *arguments], env={"PATH": str(tools)}, capture_output=True, text=True
        )
        return result, calls.read_text().splitlines()

    return run


def debian(lacking, user=0):
    return {
        "dpkg_query": f'[[ $* == *{lacking}* ]] || echo "<installed>"',
        "apt_get": "",
        "cmake": "",
        "id": f"echo {user}",
    }


def installs(calls):
    return [call for call in calls if " install " in call]


@pytest.mark.parametrize(
    "arguments", [[], ["biuld"], ["test", "fast"], ["lint", "--al"], ["check", "fuzz", "arm"]]
)
def test_misuse_is_refused_before_anything_is_installed(dev, arguments):
    result, calls = dev(*arguments, **debian("cmake"))
    assert (result.returncode, calls) == (2, [])
    assert "usage:" in result.stderr


def test_build_installs_nothing_that_it_does_not_need(dev):
    result, calls = dev("build", **debian("libgtest-dev", user=1000))
    assert (result.returncode, installs(calls)) == (0, [])
    assert calls[-1] == "cmake --build --preset release --target bin/tahr"


@pytest.mark.parametrize("user", [0, 1000])
def test_only_the_missing_package_is_installed_with_sudo_only_if_needed(dev, user):
    result, calls = dev("build", sudo="", **debian("libzip-dev", user))
    assert result.returncode == 0
    (install,) = installs(calls)
    assert install.startswith("sudo " if user else "apt-get ")
    assert install.endswith("--no-remove libzip-dev")


def test_without_sudo_the_command_is_shown(dev):
    result, calls = dev("build", **debian("libzip-dev", user=1000))
    assert (result.returncode, installs(calls)) == (1, [])
    assert "apt-get install libzip-dev" in result.stderr


def test_a_failed_check_stops_at_once_and_the_others_go_on(dev):
    tools = debian("nothing") | {"cmake": "[[ $1 != --build ]]", "setarch": ""}
    result, calls = dev("check", "threads", "threads", **tools)
    assert (result.returncode, calls.count("cmake --build --preset threads")) == (1, 2)
    assert not any(call.startswith("setarch") for call in calls)
    assert result.stderr.endswith("failed: threads threads\n")


def test_other_systems_get_a_list(dev):
    result, _ = dev("build")
    assert result.returncode == 1
    assert "libhwy-dev" in result.stderr


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "change")


@pytest.fixture
def clone(tmp_path):
    origin = tmp_path / "origin"
    git(tmp_path, "init", origin)
    commit(
        origin, {"src/a/old.cc": '#include "a/outer.h"', "src/a/outer.h": '#include "a/inner.h"'}
    )
    commit(origin, {"src/a/inner.h": ""})
    commit(origin, {"src/a/middle.cc": ""})
    commit(origin, {"src/a/new.cc": "", "notes.md": ""})
    git(tmp_path, "clone", origin, "clone")
    return tmp_path / "clone"


@pytest.fixture
def chosen(repository, clone):
    def run(**settings):
        script = repository / ".ci/changed-sources"
        env = {"PATH": os.environ["PATH"], **settings}
        output = subprocess.check_output([script], cwd=clone, env=env, text=True)
        return [line.removeprefix("src/a/") for line in output.splitlines()]

    return run


def test_a_fresh_clone_checks_the_newest_files_up_to_the_limit(chosen):
    assert chosen() == ["new.cc", "middle.cc", "old.cc"]
    assert chosen(TAHR_LINT_LIMIT="2") == ["new.cc", "middle.cc"]
    assert chosen(TAHR_LINT_BASE="HEAD~1") == ["new.cc"]


def test_work_since_the_upstream_branch_is_checked(chosen, clone):
    (clone / "src/a/untracked.cc").touch()
    assert chosen() == ["untracked.cc"]
    (clone / "src/a/new.cc").unlink()
    commit(clone, {"src/a/inner.h": "// changed"})
    assert sorted(chosen()) == ["old.cc", "untracked.cc"]


def test_new_checks_reach_every_file(chosen, clone):
    commit(clone, {".clang-tidy": ""})
    assert sorted(chosen()) == ["middle.cc", "new.cc", "old.cc"]
