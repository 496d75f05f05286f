"""An installation works by itself, wherever it is put."""

import support

JOB = 'echo kept > "$HEADPOND_DIR/result" && grep -o "/.*libheadpond.*" /proc/self/maps | sort -u'


def test_installed_command_runs_a_job_with_the_installed_preload(fuse_options, tmp_path):
    support.execute("cmake", "--install", support.BUILD, "--prefix", tmp_path / "staged")
    prefix = (tmp_path / "staged").rename(tmp_path / "moved")

    options = ["--size", "64M", *fuse_options, "--stage-out", "result:result"]
    job = support.execute(prefix / "bin/headpond", "run", *options, "--", "sh", "-c", JOB, cwd=tmp_path)

    assert (tmp_path / "result").read_text() == "kept\n"
    [library] = job.stdout.splitlines()
    assert library.startswith(f"{prefix}/lib")
