"""A Slurm job's summary, and the metrics that a site switches on."""

import re

import pytest

import support

SCRIPT = "dd if=/dev/zero of=$HEADPOND_DIR/data bs=1M count=3 status=none\n"
# Prints where the metrics are, and what they say was written.
SCRAPE = r"""
port=$(headpond status | sed -n 's|^metrics *http://127.0.0.1:\([0-9]*\)/metrics$|\1|p')
exec 3<>/dev/tcp/127.0.0.1/$port
printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3
echo "port $port: $(grep ^headpond_written_bytes_total <&3)"
"""


def test_each_node_ends_the_output_with_its_summary(cluster):
    job = cluster.submit(SCRIPT + "echo last", "--nodes=2", "--bb-summary", "--bb-stage-out=data:data")
    before, *summaries = job.succeed().split(f"headpond: summary of job-{job.id} on ")
    assert before == "last\n"
    written = sorted(re.search(r"written +(\d+ \w+)", summary)[1] for summary in summaries)
    assert written == ["0 B", "3 MiB"]
    assert sum("staged out  3 MiB in 1 file" in summary for summary in summaries) == 1


def test_a_site_serves_metrics_and_a_cancelled_job_has_its_summary(cluster):
    if not (support.BUILD / "lib/headpond/metrics.so").exists():
        pytest.skip("built without prometheus-cpp")
    cluster.site.write_text('metrics = "9400-9403"\n' + cluster.site.read_text())
    job = cluster.submit(SCRIPT + SCRAPE + "sleep 600", "--bb-summary")
    job.wait_for_output(f'port 9400: headpond_written_bytes_total{{buffer="job-{job.id}"}} 3145728')
    cluster.run("scancel", job.id)
    job.wait()
    assert job.output().count("written     3 MiB in 3 calls") == 1
