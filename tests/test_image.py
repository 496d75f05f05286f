"""The container image, under podman."""

import pytest

import support

BARE = ["--cap-drop=all", "--security-opt=no-new-privileges", "--user=4321:4321"]
MAY_MOUNT = ["--device=/dev/fuse", "--cap-add=SYS_ADMIN", "--security-opt=apparmor=unconfined"]


def run_job(image, name, tmp_path, options, script):
    """Runs a job that stages `in` in, and `out` out. Returns what it said, and what `out` holds."""
    (tmp_path / "in").write_text("input\n")
    tmp_path.chmod(0o777)
    job = ["run", "--size=32M", "--stage-in=/work/in:in", "--stage-out=out:/work/out", "--", "sh", "-ec"]
    script = f'cd "$HEADPOND_DIR"; {script}'
    said = image.podman("run", "--rm", f"--volume={tmp_path}:/work", *options, name, *job, script)
    return said.stderr, (tmp_path / "out").read_text()


def test_preload_needs_no_privilege(image, tmp_path):
    said, out = run_job(image, image.name, tmp_path, BARE, "cat in >out; id -u >>out")
    assert out == "input\n4321\n"
    assert "/dev/fuse" in said


def test_fuse_needs_only_the_device_and_the_right_to_mount(image, tmp_path, needs_fuse):
    script = 'LD_PRELOAD= sh -c "cat $HEADPOND_DIR/in; stat -fc %T $HEADPOND_DIR" >out'
    said, out = run_job(image, image.name, tmp_path, ["--cap-drop=all", *MAY_MOUNT], script)
    assert (said, out) in [("", "input\nfuseblk\n"), ("", "input\nfuse\n")]


def test_image_is_small_and_has_a_transport(image):
    assert int(image.podman("image", "inspect", "--format={{.Size}}", image.name).stdout) < 80e6
    if (support.BUILD / "lib/headpond/grpc.so").exists():
        script = """for node in a b; do
              headpond start $node --size 16M --group /tmp --nodes 2 --node $node --listen 127.0.0.1 >&2
            done
            headpond stage copy --buffer a a:. b:copy"""
        options = [*BARE, "--shm-size=256M", "--entrypoint=sh"]
        assert "Copied" in image.podman("run", "--rm", *options, image.name, "-ec", script).stdout


def test_image_can_have_a_base_with_another_libc(image, tmp_path):
    busybox = support.execute("sh", "-c", "command -v busybox", status=None).stdout.strip()
    if not busybox or support.execute("ldd", busybox, status=None).returncode == 0:
        pytest.skip("needs a static busybox")
    make = (
        'mkdir -p base/bin base/tmp; cp "$0" base/bin; ln -s busybox base/bin/sh; tar -C base -cf base.tar .'
    )
    support.execute("sh", "-ec", make, busybox, cwd=tmp_path)
    image.podman("import", tmp_path / "base.tar", "localhost/base")
    image.script("--base", "localhost/base", "--tag", "localhost/based")
    assert run_job(image, "localhost/based", tmp_path, MAY_MOUNT, "busybox cat in >out")[1] == "input\n"


def test_script_says_what_is_wrong(image, tmp_path):
    assert "run scripts/build" in image.script("--from", tmp_path, status=2).stderr
    assert "needs a value" in image.script("--tag", status=2).stderr
    assert "cannot write in" in image.script(tmp_path / "no/archive", status=2).stderr
