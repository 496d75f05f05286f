"""An emulated machine with Debian's kernel, three NVDIMMs and protection keys.

The guest sees this machine's files under a layer of its own, with the trees at /opt/headpond and /opt/source.
"""

import contextlib
import os
import select
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import support

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
PATIENCE = 900  # Seconds for any one step. Emulation is slow, and may share its processor.
MIB = 1 << 20
# The guest numbers them in any order, so they are told apart by size.
NVDIMMS = {"shared": 64 * MIB, "devdax": 80 * MIB, "fsdax": 96 * MIB}
DRIVERS = (
    "virtio_pci 9pnet_virtio 9p overlay fuse nfit nd_pmem dax_pmem device_dax crc32c_generic ext4 veth bridge"
)

INIT = """#!/busybox sh
set -e
/busybox mkdir /bin /layer
/busybox --install -s /bin
for driver in /drivers/*; do insmod "$driver" || true; done
share() { mkdir -p "$2"; mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
layer() {
  share "$1" "/lower/$1" ro,cache=loose
  mkdir -p "/layer/$1/upper" "/layer/$1/work" "$2"
  mount -t overlay -o "lowerdir=/lower/$1,upperdir=/layer/$1/upper,workdir=/layer/$1/work" "$1" "$2"
}
mount -t tmpfs layer /layer
layer host /new
layer build /new/opt/headpond
layer source /new/opt/source
share exchange /new/exchange cache=none
mount -t proc proc /new/proc
mount -t sysfs sysfs /new/sys
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm
mount -t tmpfs -o mode=1777 shm /new/dev/shm
mount -t tmpfs -o mode=1777 tmp /new/tmp
mount -t tmpfs -o mode=755 lib /new/var/lib
mount -t tmpfs -o mode=755 run /new/run
ln -s /proc/self/fd /new/dev/fd
chmod 666 /new/dev/fuse
hostname guest
ip link set lo up
cp /agent /busybox /new/
exec switch_root /new /busybox sh /agent
"""

# Runs each script that is named on the second serial line, and answers with its status.
AGENT = f"""export PATH=/opt/headpond/bin:/opt/headpond/test-bin:{PATH} HOME=/root
exec 3<>/dev/ttyS1
stty raw -echo <&3
echo 0 >&3
while read -r step <&3; do
  /bin/sh -e /exchange/$step </dev/null >/exchange/$step.out 2>/exchange/$step.err 3>&-
  echo $? >&3
done
"""


def tool(name):
    return shutil.which(name, path=f"{os.environ['PATH']}:{PATH}")


class Kernel:
    """What scripts/install-kernel has unpacked."""

    def __init__(self, series):
        self.root = support.BUILD / "kernels" / series
        for name in "qemu-system-x86_64", "ndctl", "modprobe", "mkfs.ext4", "make":
            if not tool(name):
                pytest.skip(f"{name} is missing: run scripts/install-deps test")
        if not self.root.exists():
            pytest.skip(f"no kernel to boot: run scripts/install-kernel {series.replace('default', '')}")
        self.image = next(self.root.glob("boot/vmlinuz-*"))
        self.release = self.image.name.removeprefix("vmlinuz-")
        self.headers = self.root / "usr/src" / f"linux-headers-{self.release}"

    def drivers(self):
        """Their files, in the order of loading."""
        command = (
            tool("modprobe"),
            "-C",
            "/dev/null",
            "-d",
            self.root,
            "-S",
            self.release,
            "--show-depends",
            "-a",
        )
        lines = support.execute(*command, *DRIVERS.split(), status=None).stdout.splitlines()
        return list(dict.fromkeys(Path(line.split()[1]) for line in lines if line.startswith("insmod ")))


class Machine:
    def __init__(self, kernel, directory):
        self.kernel, self.directory = kernel, directory
        self.exchange = directory / "exchange"  # /exchange in the guest.
        self.exchange.mkdir()
        self.process = None
        self.steps = self.boots = 0
        for name, size in NVDIMMS.items():
            with self.nvdimm(name).open("wb") as file:
                file.truncate(size)
        self.pack_initramfs()

    def nvdimm(self, name):
        """The file that is the device's memory."""
        return self.directory / f"{name}.nvdimm"

    def pack_initramfs(self):
        tree = self.directory / "initramfs"
        (tree / "drivers").mkdir(parents=True)
        shutil.copy(next(self.kernel.root.glob("**/bin/busybox")), tree / "busybox")
        for number, driver in enumerate(self.kernel.drivers()):
            shutil.copy(driver, tree / "drivers" / f"{number:02}-{driver.name}")
        (tree / "agent").write_text(AGENT)
        (tree / "init").write_text(INIT)
        (tree / "init").chmod(0o755)
        support.execute("sh", "-c", "find . | ./busybox cpio -o -H newc > ../initramfs.cpio", cwd=tree)

    def boot(self):
        self.boots += 1
        self.console = self.directory / f"console-{self.boots}.log"
        words = ["setpriv", "--pdeathsig", "KILL", tool("qemu-system-x86_64"), "-nodefaults", "-no-reboot"]
        words += ["-display", "none", "-accel", "tcg", "-cpu", "max,la57=off", "-smp", "2"]
        words += ["-machine", "pc,nvdimm=on", "-m", "1G,slots=4,maxmem=8G"]
        words += ["-kernel", self.kernel.image, "-initrd", self.directory / "initramfs.cpio"]
        # A guest that waits for the host's processor is not stuck, so its watchdogs are off.
        options = "console=ttyS0 loglevel=5 panic=-1 nowatchdog rcupdate.rcu_cpu_stall_suppress=1"
        # Fixed addresses let QEMU reuse what it has translated.
        options += " no_timer_check tsc=reliable cryptomgr.notests mitigations=off norandmaps maxcpus=1"
        words += ["-append", options]
        words += ["-serial", f"file:{self.console}", "-serial", "stdio"]
        for name, size in NVDIMMS.items():
            memory = f"memory-backend-file,id={name},share=on,mem-path={self.nvdimm(name)},size={size}"
            words += ["-object", memory, "-device", f"nvdimm,memdev={name}"]
        shares = {"host": "/", "build": support.BUILD, "source": support.ROOT, "exchange": self.exchange}
        for tag, path in shares.items():
            share = f"local,mount_tag={tag},path={path},security_model=none,multidevs=remap"
            words += ["-virtfs", share + ("" if tag == "exchange" else ",readonly=on")]
        self.process = subprocess.Popen(
            words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, env={"PATH": PATH}
        )
        self.await_status("booting")

    def kill(self):
        """With no warning to the guest."""
        if self.process:
            self.process.kill()
            self.process.communicate()
        self.process = None

    @contextlib.contextmanager
    def two_processors(self):
        """Only for a while: on a busy host, each spins whenever it needs an answer from the other."""
        self.run("echo 1 > /sys/devices/system/cpu/cpu1/online")
        try:
            yield
        finally:
            self.run("echo 0 > /sys/devices/system/cpu/cpu1/online")

    def await_status(self, step):
        line = b""
        while not line.endswith(b"\n"):
            ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
            if not ready or not (more := self.process.stdout.read(16)):
                self.kill()
                said = self.console.read_text(errors="replace")[-6000:]
                pytest.fail(f"the guest stopped answering in: {step}\n{said}", pytrace=False)
            line += more
        return int(line)

    def run(self, script, status=0, user=None, group=None):
        """Runs a script under sh -e, as root or as the user with that number. As support.execute."""
        if not self.process:
            pytest.fail("the guest has stopped", pytrace=False)
        if user is not None:
            become = f"setpriv --reuid={user} --regid={user} --groups={group or user}"
            script = f"exec {become} env HOME=/dev/shm sh -ec {shlex.quote(script)}"
        self.steps += 1
        step = self.exchange / str(self.steps)
        step.write_text(script)
        self.process.stdin.write(f"{step.name}\n".encode())
        found = self.await_status(script)
        out, err = (step.with_suffix(end).read_text(errors="replace") for end in (".out", ".err"))
        if status is not None and found != status:
            pytest.fail(f"status {found}, not {status}: {script}\n{out}{err}", pytrace=False)
        return subprocess.CompletedProcess(script, found, out, err)
