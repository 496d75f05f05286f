"""--shared and --spill, as far as the command goes: settings, variables, refusals and reports."""

import json
import os
import shutil
import subprocess

import pytest

import support
from buffers import listed, running, started

ROOT_NAME = ".headpond-shared"
SMALL = ["--size=32M", "--no-fuse"]
SHOW = 'echo "${HEADPOND_SHARED-unset}" | sed "s|^$HEADPOND_DIR|DIR|"'


def test_flag_variable_and_file_each_give_a_tree(headpond, tmp_path):
    (tmp_path / "config").write_text("Shared = TRUE\r\n")
    script = SHOW + '; echo kept >"$HEADPOND_SHARED/f"; cat "$HEADPOND_SHARED/f"; ls -A "$HEADPOND_DIR"'
    for options, env in [
        (["--shared"], {}),
        ([], {"HEADPOND_SHARING": "1"}),
        ([], {"HEADPOND_CONFIG": tmp_path / "config"}),
    ]:
        result = headpond("run", *SMALL, *options, "--", "sh", "-c", script, env=env)
        assert result.stdout == f"DIR/{ROOT_NAME}\nkept\n"


def test_buffer_inside_a_shared_job_has_no_tree_unless_it_asks(headpond):
    inner = [headpond.path, "run", *SMALL]
    for options, shown in [([], "unset\n"), (["--shared"], f"DIR/{ROOT_NAME}\n")]:
        assert (
            headpond("run", *SMALL, "--shared", "--", *inner, *options, "--", "sh", "-c", SHOW).stdout
            == shown
        )


def test_env_sets_the_variable_in_every_form_and_takes_back_anothers(headpond):
    with started(headpond, "--shared", "--no-fuse") as pond, started(headpond, "--no-fuse", name="plain"):
        path = f"{pond.path}/{ROOT_NAME}"
        assert json.loads(headpond("env", "pond", "--json").stdout)["HEADPOND_SHARED"] == path
        assert f"APPTAINERENV_HEADPOND_SHARED={path}\n" in headpond("env", "pond", "--apptainer").stdout
        assert f"--env HEADPOND_SHARED={path}" in headpond("env", "pond", "--podman").stdout

        assert "HEADPOND_SHARED" not in headpond("env", "plain").stdout
        inside = {"HEADPOND_SHARED": path}
        assert "unset HEADPOND_SHARED\n" in headpond("env", "plain", env=inside).stdout
        for form in ("--json", "--podman"):
            assert "HEADPOND_SHARED" not in headpond("env", "plain", form, env=inside).stdout


def test_paths_to_stage_name_the_tree_by_its_variable_or_its_path(headpond, tmp_path):
    (tmp_path / "in").write_text("data")
    (tmp_path / "list").write_text(f"$DW_JOB_STRIPED/copy {tmp_path}/listed\r\n")
    script = 'cp "$HEADPOND_SHARED/in" "$HEADPOND_SHARED/copy" && "$0" stage out "$HEADPOND_SHARED/in" now'
    routes = [
        "--stage-in=in:$HEADPOND_SHARED/in",
        "--stage-out=${HEADPOND_SHARED}/copy:out",
        "--stage-out=@list",
    ]
    headpond("run", *SMALL, "--shared", *routes, "--", "sh", "-c", script, headpond.path, cwd=tmp_path)
    assert [(tmp_path / name).read_text() for name in ("now", "out", "listed")] == ["data"] * 3


def test_paths_in_a_tree_that_is_not_there_are_refused(headpond, tmp_path):
    route = f"--stage-out=$HEADPOND_SHARED/a:{tmp_path}/a"
    refusal = headpond("run", *SMALL, route, "--", "echo", "ran", status=2)
    assert refusal.stdout == "" and "Ask for one with --shared" in refusal.stderr
    assert listed(headpond) == []
    with started(headpond, "--no-fuse") as pond:
        assert "this buffer has none" in pond.stage("in", __file__, "$HEADPOND_SHARED/a", status=2).stderr
        assert "is in the buffer" in pond.stage("out", ".", "$HEADPOND_SHARED/a", status=2).stderr


def test_named_pool_has_its_tree_again_without_being_asked(headpond, tmp_path):
    pool = [*SMALL, "--pool", tmp_path / "pool"]
    headpond("run", *pool, "--shared", "--", "sh", "-c", 'echo kept >"$HEADPOND_SHARED/f"')
    assert headpond("run", *pool, "--", "sh", "-c", 'cat "$HEADPOND_SHARED/f"').stdout == "kept\n"


def test_persistent_buffer_takes_neither(headpond, tmp_path):
    store = {"HEADPOND_STORE": tmp_path / "store"}
    headpond("buffer", "create", "set", "--size=16M", env=store)
    for option in ("--shared", f"--spill={tmp_path}"):
        refusal = headpond("run", "--persistent=set", option, "--", "true", env=store, status=2)
        assert "persistent buffer" in refusal.stderr
    assert listed(headpond) == []


@pytest.mark.usefixtures("transport")
@pytest.mark.parametrize("first_is_shared", [True, False])
def test_node_that_differs_from_the_first_is_refused_and_may_try_again(headpond, tmp_path, first_is_shared):
    group = ["--no-fuse", "--group", tmp_path, "--nodes=2"]
    same, other = (["--shared"], []) if first_is_shared else ([], ["--shared"])
    with started(headpond, *group, "--node=a", *same, name="a") as first:
        refusal = headpond("start", "b", "--size=32M", *group, "--node=b", *other, status=1)
        assert "Give --shared to all or none" in refusal.stderr
        with started(headpond, *group, "--node=b", *same, name="b"):
            assert support.wait_until(lambda: first.status()["group"]["formed"])


def test_launch_whose_nodes_cannot_meet_is_refused_a_tree(headpond, tmp_path):
    (tmp_path / "file").touch()
    launch = {"PMIX_NAMESPACE": "one", "OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_LOCAL_SIZE": "1"}
    run = ["run", *SMALL, "--shared", "--", "echo", "ran"]
    for places, status in [
        ({"XDG_CACHE_HOME": "", "HOME": ""}, 2),
        ({"XDG_CACHE_HOME": tmp_path / "file"}, 1),
    ]:
        assert headpond(*run, env=launch | places, status=status).stdout == ""
    one_node = launch | {"OMPI_COMM_WORLD_LOCAL_SIZE": "2", "XDG_CACHE_HOME": "", "HOME": ""}
    assert headpond(*run, env=one_node).stdout == "ran\n"


@pytest.mark.parametrize("fuse", [False, True])
def test_stop_ends_a_call_that_waits_for_a_node_which_never_came(headpond, shared, fuse, request):
    if fuse:
        request.getfixturevalue("needs_fuse")
    shared.group.count = 2
    node = shared.start("n0", "--sync-timeout=3600", *([] if fuse else ["--no-fuse"]))
    preload = [] if fuse else [headpond.path, "exec", node.name, "--"]
    with running(*preload, "sh", "-c", 'echo begun; exec mkdir "$0/d"', node.shared) as call:
        with pytest.raises(subprocess.TimeoutExpired):
            call.wait(0.5)
        headpond("stop", node.name, "--discard")
        assert call.wait(60 * support.SLACK) == 1


@pytest.mark.usefixtures("transport")
def test_ranks_of_a_launch_on_two_nodes_write_one_file(headpond, tmp_path):
    if not shutil.which("mpiexec.mpich"):
        pytest.skip("mpiexec.mpich is not installed")
    place = 'n=$((PMI_RANK / 2)); HEADPOND_RUNTIME_DIR=$HEADPOND_RUNTIME_DIR/$n HEADPOND_NODE=n$n exec "$@"'
    launch = ["mpiexec.mpich", "-launcher", "fork", "-localhost", "127.0.0.1", "-n", 3]
    launch += ["-hosts", "127.0.0.1:2,127.0.0.2:1", "sh", "-c", place, "-"]
    run = [headpond.path, "run", *SMALL, "--shared"]
    write = 'printf $PMI_RANK | dd of="$HEADPOND_SHARED/f" bs=1 seek=$PMI_RANK conv=notrunc status=none'
    job = ["--stage-out=$HEADPOND_SHARED/f:f", "--", "sh", "-c", write]
    support.execute(*launch, *run, *job, cwd=tmp_path, env={"XDG_CACHE_HOME": tmp_path / "cache"})
    assert (tmp_path / "f").read_text() == "012"


def test_spill_directory_that_cannot_be_used_is_refused(headpond, tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "mount").mkdir()
    for directory, cause in [
        ("absent", "No such file"),
        ("file", "Not a directory"),
        ("mount", "in the buffer"),
    ]:
        options = ["--mount=mount", "--spill", directory]
        refusal = headpond("start", "pond", *SMALL, *options, cwd=tmp_path, status=1)
        assert f"cannot spill to {tmp_path / directory}" in refusal.stderr and cause in refusal.stderr
    assert listed(headpond) == []
    assert sorted(os.listdir(tmp_path)) == ["file", "mount"]


def test_reports_have_the_tree_and_the_cold_tier_only_where_they_are(headpond, tmp_path):
    with started(headpond, "--no-fuse") as pond:
        assert (pond.status()["shared"], pond.status()["spill"]) == (None, None)
    options = ["--no-fuse", "--shared", "--summary"]
    with started(headpond, *options, size="32M", env={"HEADPOND_SPILL": tmp_path}) as pond:
        pond.shell('head -c 64M /dev/zero >"$HEADPOND_SHARED/large"')
        status = pond.status()
        shared, spill = status["shared"], status["spill"]
        assert (shared["path"], shared["seat"], shared["messages_sent"]) == (f"{pond.path}/{ROOT_NAME}", 1, 0)
        assert os.path.dirname(spill["file"]) == str(tmp_path) and spill["spilled_bytes"] >= 32 << 20
        text = headpond("status", "pond").stdout
        assert shared["path"] in text and spill["file"] in text
        top = headpond("top", "pond", "--count=1", "--interval=0.01").stdout
        assert "MESSAGES/s" in top and "SPILLED" in top
        summary = headpond("stop", "pond").stderr
        assert "shared      0 messages sent" in summary and "MiB out" in summary
    assert not os.path.exists(spill["file"])
