"""The hook on the machine's own libc, through the programs in client/hook/testing/."""

import ctypes.util
import os
import platform
import shutil

import pytest

import support

pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or platform.libc_ver()[0] != "glibc",
    reason="the hook is for glibc on x86-64",
)

NOT_INSTALLED = 3


def probe(scenario="calls_inside_libc_are_served", status=0, **env):
    return support.execute(support.built("test-bin/hook_probe"), scenario, status=status, env=env, timeout=30)


@pytest.fixture
def unplanned(tmp_path):
    """An installation, with its planner and cache, of a preload that has no plan for this libc."""

    class Installation:
        library = tmp_path / "lib/preload.so"
        planner = tmp_path / "libexec/headpond/plan-hook"
        cache = tmp_path / "cache"

        def probe(self, *arguments, **keywords):
            return probe(*arguments, **{"LD_PRELOAD": self.library, "HOOK_TEST_CACHE": self.cache} | keywords)

        def plan(self):
            (only,) = self.cache.iterdir()
            return only

    installation = Installation()
    for directory in installation.library.parent, installation.planner.parent, installation.cache:
        directory.mkdir(parents=True)
    shutil.copy(support.built("test-bin/libhook_test_unplanned.so"), installation.library)
    shutil.copy(support.built("libexec/headpond/plan-hook"), installation.planner)
    return installation


@pytest.mark.parametrize(
    "scenario",
    [
        "calls_inside_libc_are_served",
        "syscall_function_is_served",
        "children_start",
        "dispatcher_may_fork",
        "blocked_read_is_cancelled",
        "busy_read_is_cancelled_anywhere",
        "read_is_cancelled_inside_dispatcher",
        "signals_interrupt_and_restart",
        "backtrace_crosses_vfork",
    ],
)
def test_under_the_hook(scenario):
    probe(scenario)


@pytest.mark.parametrize("scenario", ["earlier_memory_hook_keeps_working", "earlier_file_hook_is_reported"])
def test_beside_another_hook(scenario):
    probe(scenario, HOOK_TEST_DEFER=1)


def test_hook_installs_after_ucx_has_patched_libc():
    ucx = ctypes.util.find_library("ucs")
    if not ucx:
        pytest.skip("UCX is not installed")
    # Of two preloads, the second starts first.
    probe(LD_PRELOAD=f"{support.built('test-bin/libhook_test_preload.so')} {ucx}")


def test_hook_needs_no_library_but_glibc():
    listed = support.execute("readelf", "-d", support.built("test-bin/libhook_test_preload.so")).stdout
    needed = {line.split("[")[1].split(".")[0] for line in listed.splitlines() if "(NEEDED)" in line}
    assert "libc" in needed
    assert needed <= {"libc", "libpthread", "libdl"}


def test_plan_is_made_once_and_then_comes_from_the_cache(unplanned):
    unplanned.probe()
    unplanned.planner.unlink()
    unplanned.probe()


def test_plan_needs_no_cache(unplanned, tmp_path):
    unplanned.probe(HOOK_TEST_CACHE=tmp_path / "missing")


@pytest.mark.parametrize("scenario", ["install_goes_unnoticed", "install_needs_no_streams_or_sigchld"])
def test_planning_leaves_the_application_alone(unplanned, scenario):
    unplanned.probe(scenario, HOOK_TEST_DEFER=1)
    assert unplanned.plan().exists()


@pytest.mark.parametrize(
    "damage",
    [lambda plan: b"", lambda plan: plan[:-76], lambda plan: plan[:70] + b"\xcc" * 8 + plan[78:]],
    ids=["empty", "cut-short", "overwritten"],
)
def test_damaged_cache_is_replaced(unplanned, damage):
    unplanned.probe()
    good = unplanned.plan().read_bytes()
    unplanned.plan().write_bytes(damage(good))
    unplanned.probe()
    assert unplanned.plan().read_bytes() == good


@pytest.mark.parametrize("fault", ["writable", "foreign"])
def test_plan_that_another_user_could_have_written_is_not_used(unplanned, fault):
    unplanned.probe()
    unplanned.planner.unlink()
    if fault == "writable":
        unplanned.plan().chmod(0o666)
    elif os.geteuid() == 0:
        os.chown(unplanned.plan(), 65534, -1)
    else:
        pytest.skip("only root can give a file away")
    unplanned.probe(status=NOT_INSTALLED)


def test_missing_planner_is_reported(unplanned):
    unplanned.planner.unlink()
    assert "plan-hook cannot run: no such file" in unplanned.probe(status=NOT_INSTALLED).stderr


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo out of luck >&2; exit 1", "out of luck"),
        ("kill -9 $$", "status 0x9"),
        ("echo x", "does not fit"),
    ],
    ids=["fails", "is-killed", "writes-nonsense"],
)
def test_failing_planner_is_reported(unplanned, script, message):
    unplanned.planner.write_text(f"#!/bin/sh\n{script}\n")
    assert message in unplanned.probe(status=NOT_INSTALLED).stderr
    assert not list(unplanned.cache.iterdir())


def test_planner_refuses_what_is_not_a_whole_library(tmp_path):
    planner = support.built("libexec/headpond/plan-hook")
    library = support.built("test-bin/libhook_test_sites.so").read_bytes()
    for content, message in [(b"text" * 99, "not an x86-64 shared library"), (library[:5000], "cut short")]:
        (tmp_path / "library").write_bytes(content)
        assert message in support.execute(planner, tmp_path / "library", status=1).stderr
