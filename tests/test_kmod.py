"""The controller, and Headpond on real DAX devices, in an emulated machine. The module is never loaded here.

One machine serves all tests, and is killed and booted again once, for those at the end.
"""

import contextlib
import json
import mmap
import re
import shutil
import struct

import pytest

import support
from machine import MIB, NVDIMMS, PATIENCE, Kernel, Machine, tool

pytestmark = pytest.mark.early

WRITER, READER, STRANGER, VERIFIER, TEAM = 1001, 1002, 1003, 1004, 2000
SLOTS_OFFSET, SLOT_BYTES, OWNERS_OFFSET = 4096, 128, 4096 + 1024 * 128


def scenarios_in(source):
    text = (support.ROOT / "tests" / source).read_text().split("// The rest are steps")[0]
    return re.findall(r"^SCENARIO\((\w+)\)", text, re.MULTILINE)


def build_with_dkms(kernel, directory):
    """Builds the module as a site's DKMS would, but in trees of its own."""
    version = support.execute(support.built("bin/headpond"), "--version").stdout.split()[1]
    shutil.copytree(support.ROOT / "kmod", directory / "src" / f"headpond-{version}")
    (directory / "dkms").mkdir()
    trees = "--sourcetree", directory / "src", "--dkmstree", directory / "dkms"
    trees += "--installtree", kernel.root / "lib/modules", "--kernelsourcedir", kernel.headers
    # DKMS would make a signing key for this machine, if it found the program that signs.
    unsigned = {"sign_file": "/nonexistent"}
    command = kernel.root / "usr/sbin/dkms", "build", f"headpond/{version}", "-k", kernel.release, "-j", "1"
    result = support.execute(*command, *trees, env=unsigned, status=None, timeout=PATIENCE)
    log = "".join(path.read_text() for path in (directory / "dkms/headpond" / version).rglob("make.log"))
    assert result.returncode == 0 and "warning:" not in log, result.stdout + result.stderr + log
    return next((directory / "dkms/headpond" / version / kernel.release).glob("*/module/headpond.ko*"))


class Guest(Machine):
    def namespaces(self):
        """{name of the NVDIMM: what ndctl says of its namespace}"""
        found = sorted(json.loads(self.run("ndctl list -N -X").stdout), key=lambda each: each["size"])
        return dict(zip(NVDIMMS, found, strict=True))

    def prepare(self):
        modes = {"shared": "devdax", "devdax": "devdax --align 4K", "fsdax": "fsdax"}
        for name, namespace in self.namespaces().items():
            self.run(f"ndctl create-namespace -f -e {namespace['dev']} -m {modes[name]}")
        self.find_devices()
        self.run(f"mkfs.ext4 -q -b 4096 -m 0 {self.fsdax}")
        self.mount()

    def find_devices(self):
        found = self.namespaces()
        self.shared, self.devdax = (
            "/dev/" + found[name]["daxregion"]["devices"][0]["chardev"] for name in ("shared", "devdax")
        )
        self.fsdax = "/dev/" + found["fsdax"]["blockdev"]

    def mount(self):
        users = "".join(f"user{uid}:x:{uid}:{uid}::/dev/shm:/bin/sh\n" for uid in range(WRITER, VERIFIER + 1))
        self.run(f"printf 'root:x:0:0::/root:/bin/sh\n{users}' > /etc/passwd")
        self.run(f"mkdir -p /pmem; mount -o dax {self.fsdax} /pmem; chmod 1777 /pmem")

    def load(self):
        self.run(f"/busybox insmod /exchange/headpond.ko; headpond grant attach {self.shared}")

    def listing(self):
        return json.loads(self.run("headpond grant list --json").stdout)

    def grants(self):
        return {grant["name"]: grant for grant in self.listing()["grants"]}

    def make(self, name, options):
        return self.run(f"headpond grant make {self.shared} {name} {options}").stdout.strip()

    def memory(self, name="shared"):
        with self.nvdimm(name).open("r+b") as file:
            return mmap.mmap(file.fileno(), 0)

    def expect_clean_log(self):
        """Any WARN, BUG or oops would also taint the kernel, beyond what an unsigned module does."""
        lines = self.run("cat /proc/sys/kernel/tainted; dmesg --raw").stdout.splitlines()
        assert int(lines[0]) & ~(1 << 12 | 1 << 13) == 0, "\n".join(lines[-80:])
        loaded = next(index for index, line in enumerate(lines) if "headpond" in line and "taint" in line)
        # Slurm and a scenario use deprecated calls. The rest come of an emulated processor that had to
        # wait for the host's, or was switched off.
        expected = "taint|deprecated|hrtimer:|clocksource|sched:|hogged CPU|NOHZ|affinity"
        grave = [
            line for line in lines[loaded:] if re.match("<[0-4]>", line) and not re.search(expected, line)
        ]
        assert not grave


@pytest.fixture(scope="module", params=["default", pytest.param("6.12", marks=pytest.mark.soak)])
def machine(request, tmp_path_factory):
    kernel = Kernel(request.param)
    guest = Guest(kernel, tmp_path_factory.mktemp("machine"))
    shutil.copy(build_with_dkms(kernel, guest.directory), guest.exchange / "headpond.ko")
    try:
        guest.boot()
        guest.prepare()
        guest.load()
        yield guest
    finally:
        guest.kill()


@pytest.fixture
def guest(machine):
    """With its shared device attached, and empty."""
    yield machine
    machine.run("scenarios-controller release_all -")


def test_without_the_module_doctor_and_grant_say_so(headpond):
    if json.loads(headpond("doctor", "--json").stdout)["controller"]["available"]:
        pytest.skip("this machine has the module loaded")
    assert json.loads(headpond("grant", "list", "--json").stdout) == {
        "loaded": False,
        "devices": [],
        "grants": [],
    }
    assert "modprobe headpond" in headpond("grant", "renew", "a", "--lease", "5", status=1).stderr
    assert "not a DAX device" in headpond("grant", "make", "/dev/null", "a", "--size", "2M", status=1).stderr


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("make /dev/null a/b --size 2M", "cannot be a grant's name"),
        ("make /dev/null a --size much", "is not a size"),
        ("make /dev/null a --size 0", "cannot be empty"),
        ("make /dev/null a --size 2M --lease 5", "--user or --group"),
        ("give a --user no-such-user", "there is no user no-such-user"),
        ("give a", "--user or --group"),
        ("give a --user 0 --lease 99999999999", "at most"),
    ],
)
def test_grant_refuses_bad_arguments(headpond, words, complaint):
    assert complaint in headpond("grant", *words.split(), status=2).stderr


@pytest.mark.parametrize("name", scenarios_in("controller/scenarios.c"))
def test_the_controller_holds_that(guest, name):
    with guest.two_processors() if "revocation" in name else contextlib.nullcontext():
        guest.run(f"scenarios-controller {name} {guest.shared}")


@pytest.mark.soak
def test_revocation_wins_thousands_of_races(guest):
    name = "revocation_wins_races_with_faults_mremap_mprotect_and_fork"
    with guest.two_processors():
        guest.run(f"ROUNDS=2000 scenarios-controller {name} {guest.shared}")


def test_a_grant_passes_from_writer_to_verifier_to_readers_with_its_contents(guest):
    node = guest.make("set", f"--size 3M --persistent --user {WRITER} --lease 3600")
    guest.run(f"scenarios-controller fill {node}", user=WRITER)
    grant = guest.grants()["set"]
    assert (grant["size_bytes"], grant["access"], grant["uid"]) == (4 * MIB, "write", WRITER)
    assert 0 < grant["lease_seconds"] <= 3600
    guest.run(f"headpond grant give set --user {VERIFIER}")
    guest.run(f"scenarios-controller expect_filled {node}", user=WRITER, status=1)
    guest.run(f"scenarios-controller expect_filled {node}", user=VERIFIER)
    guest.run(f"headpond grant give set --group {TEAM}")
    guest.run(f"scenarios-controller expect_filled {node}", user=READER, group=TEAM)
    guest.run(f"scenarios-controller expect_filled {node}", user=STRANGER, status=1)
    assert f"set: 4 MiB, group {TEAM} reads, persistent" in guest.run("headpond grant list").stdout
    assert "only root" in guest.run("headpond grant release set", user=READER, status=1).stderr
    assert "free" in guest.run(f"headpond grant make {guest.shared} big --size 1T", status=1).stderr


def test_unloading_the_module_is_refused_while_it_is_in_use(guest):
    node = guest.make("a", "--size 2M --user 0")
    assert "in use" in guest.run("rmmod headpond", status=1).stderr
    assert "not persistent" in guest.run(f"headpond grant detach {guest.shared}", status=1).stderr
    held = f"exec 4<{node}; headpond grant release a; headpond grant detach {guest.shared}; rmmod headpond"
    assert "in use" in guest.run(held, status=1).stderr
    guest.run("rmmod headpond")
    guest.load()


@pytest.mark.parametrize(
    ("offset", "value", "complaint"),
    [
        (8, 2, "newer format"),
        (0, 7, "holds something else"),
        (12, 1 << 30, "damaged"),
        (SLOTS_OFFSET + 96, 5, "damaged"),
    ],
)
def test_a_table_that_is_newer_or_damaged_is_refused_untouched(guest, offset, value, complaint):
    guest.make("a", "--size 2M --persistent")
    guest.run(f"headpond grant detach {guest.shared}")
    with guest.memory() as memory:
        at = memory.find(b"HPDGRANT") + offset
        sound = memory[at : at + 4]
        struct.pack_into("<I", memory, at, value)
        before = memory[:]
        refusal = guest.run(f"headpond grant attach {guest.shared}", status=None)
        untouched = memory[:] == before
        memory[at : at + 4] = sound
    guest.run(f"headpond grant attach {guest.shared}; test -c /dev/headpond/a")
    assert refusal.returncode == 1 and complaint in refusal.stderr and untouched


@pytest.mark.parametrize("offset", [SLOTS_OFFSET + 96, 8], ids=["releasing", "erasing"])
def test_space_is_wiped_after_a_crash_just_past_the_first_store_of(guest, offset):
    size = guest.listing()["devices"][0]["size_bytes"]
    node = guest.make("a", f"--size {size} --persistent --user 0")
    guest.run(f"scenarios-controller fill {node}; headpond grant detach {guest.shared}")
    with guest.memory() as memory:
        struct.pack_into("<I", memory, memory.find(b"HPDGRANT") + offset, 0)
    guest.run(f"scenarios-controller expect_zeros {guest.make('b', f'--size {size} --user 0')}")


def test_doctor_finds_the_module_the_devices_and_protection_keys(guest):
    node = guest.make("a", "--size 2M --user 0")
    findings = json.loads(guest.run("headpond doctor --json").stdout)
    assert findings["controller"]["available"] and findings["protection_keys"]["available"]
    assert {guest.devdax, node, "/pmem"} <= set(findings["dax"]["detail"].split())


def test_a_device_with_large_pages_is_refused_as_a_pool(guest):
    assert "--align 4K" in guest.run(f"headpond start a --pool {guest.shared}", status=1).stderr


def new_pool(guest, kind):
    """The options for a blank pool of the writer's."""
    if kind == "grant":
        return "--pool " + guest.make("pool", f"--size 48M --persistent --user {WRITER}")
    if kind == "fsdax":
        guest.run("rm -f /pmem/pool")
        return "--pool /pmem/pool --size 48M"
    with guest.memory("devdax") as memory:
        # Only the start of a device says whether it is blank. The rest may hold anything.
        start = len(memory) - int(guest.run(f"cat /sys/bus/dax/devices/{guest.devdax[5:]}/size").stdout)
        memory[start:] = bytes(2 * MIB) + b"\xa5" * (len(memory) - start - 2 * MIB)
    guest.run(f"chown {WRITER} {guest.devdax}")
    return f"--pool {guest.devdax}"


KINDS = ["grant", "devdax", "fsdax"]
WORK = """cd "$HEADPOND_DIR"; mkdir out; cp in/large in/small out; mv out/small out/moved
truncate -s 3M out/sparse; dd if=in/large of=out/direct bs=1M iflag=direct status=none"""


@pytest.mark.parametrize("kind", KINDS)
def test_a_buffer_stages_serves_and_maps_files_on(guest, kind):
    pool = new_pool(guest, kind)
    started = guest.run(
        f"""rm -rf /dev/shm/job; mkdir -p /dev/shm/job/in; cd /dev/shm/job
        head -c 5000000 /usr/bin/python3 > in/large; echo small > in/small
        headpond start a {pool} --mount /dev/shm/job/buffer --stage-in in:in --json""",
        user=WRITER,
    )
    try:
        assert json.loads(started.stdout)["medium"] == ("fsdax" if kind == "fsdax" else "devdax")
        guest.run(
            f"""cd /dev/shm/job; headpond exec a -- sh -ec '{WORK}'
            cp in/large buffer/out/by-fuse; cmp in/large buffer/out/large
            headpond stage out --buffer a out out; head -c 3M /dev/zero | cmp - out/sparse
            for copy in large by-fuse direct; do cmp in/large out/$copy; done; cmp in/small out/moved
            rm -r buffer/out/large buffer/out/direct buffer/in""",
            user=WRITER,
        )
        each = "d=$HEADPOND_DIR/$name; mkdir $d; scenarios-mappings $name $d || echo $name failed; rm -r $d"
        names = " ".join(scenarios_in("programs/mappings.c"))
        mapped = guest.run(f"headpond exec a -- sh -c 'for name in {names}; do {each}; done'", user=WRITER)
        assert "failed" not in mapped.stdout, mapped.stdout + mapped.stderr
    finally:
        guest.run("headpond stop a", user=WRITER)
    guest.run(f"headpond check {pool.split()[1]}", user=WRITER)


def test_a_second_device_is_attached_only_when_that_harms_nobody(guest):
    pool, attach = new_pool(guest, "devdax"), f"headpond grant attach {guest.devdax}"
    assert "would reach every grant" in guest.run(attach, status=1).stderr
    guest.run(f"chown root {guest.devdax}")
    busy = f"headpond run --no-fuse {pool} -- {attach} --erase"
    assert "running buffer" in guest.run(busy, status=1).stderr
    assert "holds something else" in guest.run(attach, status=1).stderr
    guest.run(
        f"""{attach} --erase; headpond grant make {guest.devdax} a --size 8M --user 0 --lease 3600
        scenarios-controller expect_zeros /dev/headpond/a; headpond grant renew a --lease 0"""
    )
    assert guest.grants()["a"].items() >= {"device": guest.devdax, "lease_seconds": None}.items()
    assert "nothing was erased" in guest.run(f"{attach} --erase", status=1).stderr
    revoked = "headpond grant revoke a; headpond grant renew a --lease 5"
    assert "nobody holds" in guest.run(revoked, status=1).stderr
    guest.run(f"headpond grant release a; headpond grant detach {guest.devdax}")


def test_without_the_module_a_device_has_one_holder_at_a_time_and_is_wiped_between(guest):
    def make(name, device=guest.devdax, status=0):
        return guest.run(f"headpond grant make {device} {name} --size 16M --user {WRITER}", status=status)

    def shows(text):
        with guest.memory("devdax") as memory:
            return memory.find(text) >= 0

    new_pool(guest, "devdax")
    guest.run(f"chown root {guest.devdax}; headpond grant detach {guest.shared}; rmmod headpond")
    try:
        assert "modprobe headpond" in make("a", guest.shared, status=1).stderr
        node = make("a").stdout.strip()
        assert not shows(b"\xa5" * 4096)
        assert "one holder at a time" in make("b", status=1).stderr
        guest.run(
            f"headpond run --no-fuse --pool {node} -- sh -c 'echo secret > $HEADPOND_DIR/f'", user=WRITER
        )
        guest.run(f"true < {node}", user=STRANGER, status=2)
        outlived = f"exec 4<{node}; headpond grant release a; headpond grant make {guest.devdax} b --size 2M"
        assert "still has" in guest.run(outlived, status=1).stderr and shows(b"secret")
        make("b")
        assert not shows(b"secret")
    finally:
        guest.load()
    assert "made without" in guest.run(f"headpond grant attach {guest.devdax}", status=1).stderr
    guest.run(f"headpond grant release b; headpond grant attach {guest.devdax}")
    guest.run(f"headpond grant detach {guest.devdax}")


def test_the_gate_stops_a_stray_store_into_a_grant(guest):
    pool = new_pool(guest, "grant")
    stray = f"headpond run --no-fuse {pool} -- sh -c 'exec gate-stray store_into_pool $HEADPOND_DIR'"
    assert "the gate stopped a stray store" in guest.run(stray, user=WRITER, status=128 + 11).stderr
    guest.run(f"headpond check {pool.split()[1]}", user=WRITER)


@pytest.mark.soak
def test_slurm_jobs_share_a_device_and_hand_a_persistent_buffer_over(guest):
    if not tool("slurmctld") or not (support.BUILD / "lib/headpond_spank.so").exists():
        pytest.skip("Slurm or the plugin is missing: run scripts/install-deps slurm")
    if "CONFIG_MEMCG_V1 is not set" in next(guest.kernel.root.glob("boot/config-*")).read_text():
        pytest.skip("the testbed needs memory cgroups of version 1, which this kernel lacks")
    new_pool(guest, "devdax")
    said = guest.run(
        f"""chown root {guest.devdax}; mount -t tmpfs cgroups /sys/fs/cgroup; cd /sys/fs/cgroup
        for name in freezer memory; do mkdir $name; mount -t cgroup -o $name cgroup $name; done
        cd /opt/source; export HEADPOND_BUILD=/opt/headpond
        slurm/testbed -- tests/controller/slurm.sh {guest.shared} {guest.devdax}""",
        status=None,
    )
    guest.run("grep -q ^headpond /proc/modules || /busybox insmod /exchange/headpond.ko")
    guest.run(f"headpond grant attach {guest.shared}")
    assert said.stdout.splitlines() == [
        "at once: job-1: 16 MiB, user 61001 writes, persistent, in use;"
        "job-2: 16 MiB, user 61003 writes, persistent, in use",
        "another user is refused",
        "staged out: first second, left: ",
        "read 1000 only: persistent-data: 32 MiB, group 61005 reads, persistent, in use",
        "in turn: alice carol",
        "states: COMPLETED, left: ",
    ], said.stderr


def test_the_kernel_has_logged_no_warning(guest):
    guest.expect_clean_log()


@pytest.fixture(scope="module")
def rebooted(machine):
    """The machine after it was killed with grants of each kind, and with a program writing to each pool."""
    machine.pools = {kind: new_pool(machine, kind) for kind in KINDS}
    for name, options in (
        ("shared", "--persistent"),
        ("leased", "--persistent --lease 3600"),
        ("transient", ""),
    ):
        machine.run(f"scenarios-controller fill {machine.make(name, f'--size 2M --user 0 {options}')}")
    machine.run(f"headpond grant give shared --group {TEAM}")
    churn = (
        "while :; do echo $n > new; mv new last; mkdir d; n=$((n + 1)); rmdir d; : > /dev/shm/busy-$0; done"
    )
    for kind, pool in machine.pools.items():
        machine.run(
            f"""headpond start {kind} {pool} --no-fuse
            headpond exec {kind} -- sh -c 'cd $HEADPOND_DIR; cp /usr/bin/perl kept; n=0; {churn}' {kind} &
            until [ -e /dev/shm/busy-{kind} ]; do kill -0 $!; sleep 0.2; done; renice 19 $! >/dev/null""",
            user=WRITER,
        )
    machine.kill()
    with machine.memory() as memory:
        assert memory[:].count(b"x" * MIB) >= 6
    machine.boot()
    machine.find_devices()
    machine.mount()
    machine.load()
    machine.run(f"chown {WRITER} {machine.devdax}")
    return machine


def test_persistent_grants_survive_a_kill_and_leases_do_not(rebooted):
    access = {name: grant["access"] for name, grant in rebooted.grants().items()}
    assert access == {"pool": "write", "shared": "read", "leased": "none"}
    rebooted.run("scenarios-controller expect_filled /dev/headpond/shared", user=READER, group=TEAM)
    rebooted.run(
        "headpond grant give leased --user 0; scenarios-controller expect_filled /dev/headpond/leased"
    )


def test_the_space_of_other_grants_is_wiped_after_a_kill(rebooted):
    space = rebooted.listing()["devices"][0]
    assert space["free_bytes"] + space["wiping_bytes"] == space["size_bytes"] - 52 * MIB
    node = rebooted.make("rest", f"--size {space['size_bytes'] - 52 * MIB} --user 0")
    rebooted.run(f"scenarios-controller expect_zeros {node}; headpond grant release rest")


@pytest.mark.parametrize("kind", KINDS)
def test_a_volume_reopens_after_a_kill_on(rebooted, kind):
    pool = rebooted.pools[kind]
    check = "cmp /usr/bin/perl $HEADPOND_DIR/kept; cat $HEADPOND_DIR/last"
    said = rebooted.run(f"headpond run {pool} --no-fuse -- sh -ec '{check}'", user=WRITER)
    assert said.stdout.strip().isdigit()
    rebooted.run(f"headpond check {pool.split()[1]}", user=WRITER)


def test_the_kernel_has_logged_no_warning_since_the_kill(rebooted):
    rebooted.expect_clean_log()
