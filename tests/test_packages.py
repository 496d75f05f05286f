"""The Debian packages and the tarball, each used where it is installed, away from the build."""

import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

import support

PROGRAM = """
#include <headpond.h>
#include <stdio.h>

int main(int count, char** words) {
  char text[8] = "";
  if (count != 2 || headpond_put(words[1], "linked", 6) != 0) return 1;
  return headpond_get(words[1], text, 7) != 6 || puts(text) < 0;
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(user C)
find_package(headpond 0.1 REQUIRED)
add_executable(program program.c)
target_link_libraries(program PRIVATE headpond::headpond)
"""
# $1 is an empty directory. What the rest of the script changes in the system ends up there.
PRIVATE_SYSTEM = """
set -e
mount -t tmpfs none "$1"
for top in etc usr var; do
  mkdir "$1/$top" "$1/$top-work"
  mount -t overlay -o "lowerdir=/$top,upperdir=$1/$top,workdir=$1/$top-work" none "/$top"
done
shift
rm -f /var/lib/man-db/auto-update
"""


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"{program} is not installed")


def pack(form, directory, **env):
    config = support.built("CPackConfig.cmake")
    support.execute("cpack", "--config", config, "-G", form, "-B", directory, env=env)
    shutil.rmtree(directory / "_CPack_Packages")


@pytest.fixture(scope="module")
def version():
    return support.execute(support.built("bin/headpond"), "--version").stdout.split()[1]


@pytest.fixture(scope="module")
def debs(tmp_path_factory):
    """{name of the package: its file}"""
    need("dpkg-shlibdeps")
    directory = tmp_path_factory.mktemp("debs")
    pack("DEB", directory, DEBFULLNAME="The packager", DEBEMAIL="packager@localhost")
    return {path.name.split("_")[0]: path for path in directory.iterdir()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The tarball, unpacked and then moved."""
    directory = tmp_path_factory.mktemp("tarball")
    pack("TGZ", directory)
    [tarball] = directory.iterdir()
    support.execute("tar", "xf", tarball, cwd=directory)
    return (directory / tarball.name.removesuffix(".tar.gz")).rename(directory / "with a space")


def unshare(*options):
    if os.geteuid() != 0 or support.execute("unshare", *options, "true", status=None).returncode != 0:
        pytest.skip("this needs root, and namespaces")
    return "unshare", *options


@pytest.fixture
def in_private_system():
    """Runs a script in which dpkg changes only copies of /etc, /usr and /var."""

    def run(script, *arguments):
        with tempfile.TemporaryDirectory(prefix="headpond-system-") as changes:
            shell = *unshare("--mount"), "sh", "-c"
            trial = support.execute(*shell, PRIVATE_SYSTEM, "-", changes, status=None)
            if trial.returncode != 0:
                pytest.skip(f"cannot lay overlays over the system: {trial.stderr}")
            env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
            return support.execute(
                *shell, PRIVATE_SYSTEM + script, "-", changes, *arguments, env=env, cwd="/"
            )

    return run


def workflow(prefix):
    need("mpicc.mpich")
    return prefix / "share/headpond/workflows/checkpoint/run", "--mpi", "mpich", "--small"


def control(deb, name):
    return support.execute("dpkg-deb", "--field", deb, name).stdout.strip()


def named_in(deb, name):
    return {each.split()[0] for each in control(deb, name).split(",") if each}


def test_debian_package_installs_runs_the_mpi_workflow_and_leaves_nothing(debs, in_private_system, tmp_path):
    (tmp_path / "program.c").write_text(PROGRAM)
    script = """
        dpkg --install "$1"
        cd "$2"
        shift 2
        "$@"
        headpond run --size 64M -- grep -o '/.*libheadpond.*' /proc/self/maps
        cc program.c $(pkg-config --cflags --libs headpond)
        ./a.out file
        files=$(dpkg --listfiles headpond | grep headpond)
        dpkg --purge headpond
        for file in $files; do test ! -e "$file"; done
    """
    output = in_private_system(script, debs["headpond"], tmp_path, *workflow(Path("/usr"))).stdout

    assert "checkpoints are bit-identical" in output
    assert re.search(r"^/usr/lib\S*/libheadpond.so$", output, re.MULTILINE)
    assert "\nlinked\n" in output


def test_debian_package_requires_only_what_a_buffer_on_one_node_needs(debs):
    deb = debs["headpond"]
    depends, recommends = named_in(deb, "Depends"), named_in(deb, "Recommends")
    listing = support.execute("dpkg-deb", "--contents", deb).stdout

    for library in "libc6", "libpmem", "libfuse3", "libzydis", "libhwloc":
        assert any(name.startswith(library) for name in depends), library
    assert not [name for name in depends if re.search("grpc|margo|mercury|prometheus|slurm|zookeeper", name)]
    assert "fuse3" in recommends
    assert any(name.startswith("libgrpc") for name in recommends) == ("/grpc.so" in listing)
    assert "margo.so" not in listing
    for file in "doc/headpond/copyright", "man/man1/headpond.1.gz", "zsh/vendor-completions/_headpond":
        assert f"./usr/share/{file}\n" in listing
    for package in debs.values():
        for line in support.execute("dpkg-deb", "--contents", package).stdout.splitlines():
            assert re.match(r"\S+ root/root .* \./usr/", line)
    assert control(deb, "Maintainer") == "The packager <packager@localhost>"


def test_module_package_registers_with_dkms_and_withdraws(debs, in_private_system, version):
    unpacked = support.BUILD / "kernels/default"
    if not (unpacked / "usr/sbin/dkms").exists():
        pytest.skip("there is no DKMS: run scripts/install-kernel")
    # With no kernel in sight it builds nothing. test_kmod.py has DKMS build these sources.
    script = """
        cp -r "$2/usr/lib/dkms" /usr/lib && cp "$2/usr/sbin/dkms" /usr/sbin
        for place in /lib/modules /var/lib/dkms; do mkdir -p $place; mount -t tmpfs none $place; done
        dpkg --force-depends --install "$1"
        echo "installed: $(dkms status)"
        dpkg --purge headpond-dkms
        echo "purged: $(dkms status)."
    """
    output = in_private_system(script, debs["headpond-dkms"], unpacked).stdout

    assert f"installed: headpond/{version}: added" in output
    assert "purged: .\n" in output
    assert named_in(debs["headpond-dkms"], "Depends") == {"dkms"}


def test_moved_tarball_runs_the_mpi_workflow(prefix, tmp_path):
    # Without FUSE, only the preload can have served it.
    command = *workflow(prefix), "--", "--no-fuse"
    output = support.execute(*command, env={"PATH": "/usr/bin:/bin"}, cwd=tmp_path).stdout

    assert "checkpoints are bit-identical" in output


def test_tarball_has_the_manual_the_licence_and_the_module(prefix, version):
    module = prefix / f"src/headpond-{version}"
    sources = {path.name for path in (support.ROOT / "kmod").glob("*.[ch]")}
    assert sources | {"Kbuild", "Makefile"} < set(os.listdir(module))
    assert f'PACKAGE_VERSION="{version}"' in (module / "dkms.conf").read_text()
    assert set(os.listdir(prefix / "share/doc/headpond/docs")) == set(os.listdir(support.ROOT / "docs"))
    assert (prefix / "share/doc/headpond/LICENSE").read_text() == (support.ROOT / "LICENSE").read_text()


def test_program_builds_with_pkg_config(prefix, tmp_path):
    (tmp_path / "program.c").write_text(PROGRAM)
    [package] = prefix.rglob("headpond.pc")
    flags = support.execute(
        "pkg-config", "--cflags", "--libs", "headpond", env={"PKG_CONFIG_PATH": package.parent}
    )
    support.execute("cc", "program.c", *shlex.split(flags.stdout), cwd=tmp_path)

    job = "sh", "-c", './a.out "$HEADPOND_DIR/file"'
    output = support.execute(prefix / "bin/headpond", "run", "--size", "64M", "--", *job, cwd=tmp_path)
    assert output.stdout == "linked\n"


def test_program_builds_with_find_package(prefix, tmp_path):
    (tmp_path / "program.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    support.execute("cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}", cwd=tmp_path)
    support.execute("cmake", "--build", "build", cwd=tmp_path)

    assert support.execute("build/program", "file", cwd=tmp_path).stdout == "linked\n"


def test_moved_slurm_plugin_runs_the_command_that_came_with_it(prefix, tmp_path):
    need("sbatch")
    if not (plugins := list(prefix.rglob("headpond_spank.so"))):
        pytest.skip("the Slurm plugin is not built")
    (tmp_path / "plugin.so").symlink_to(plugins[0])  # Slurm's files cannot hold a space.
    (tmp_path / "plugstack.conf").write_text(f"required {tmp_path}/plugin.so\n")
    (tmp_path / "slurm.conf").write_text("ClusterName=none\nSlurmctldHost=localhost\n")

    command = *unshare("--net"), "sbatch", "--bb-size=plenty", "--wrap=true"
    refusal = support.execute(*command, env={"SLURM_CONF": tmp_path / "slurm.conf"}, status=None)

    assert refusal.returncode != 0
    # Only the command says either.
    assert re.search("is not a size|cannot read the site file", refusal.stderr)


def help_pages(*words):
    """(words, options, subcommands) for a command and for all below it."""
    text = support.execute(support.built("bin/headpond"), *words, "--help").stdout
    subcommands = re.findall(r"^  (\w\S*)", text.partition("\nSubcommands:")[2], re.MULTILINE)
    yield words, re.findall(r"^  (?:-\w,)?(--[\w-]+)", text, re.MULTILINE), subcommands
    for subcommand in subcommands:
        yield from help_pages(*words, subcommand)


def test_every_command_has_a_man_page_with_all_its_options(prefix):
    need("groff")
    pages = set((prefix / "share/man/man1").iterdir())
    assert support.execute("groff", "-man", "-ww", "-z", "-Tutf8", *pages).stderr == ""
    for words, options, subcommands in help_pages():
        page = prefix / "share/man/man1" / ("-".join(["headpond", *words]) + ".1")
        pages.remove(page)
        terms = re.findall(
            r"^\.TP\n\\fB(?:-h, )?(.*)\\fR", page.read_text().replace(r"\-", "-"), re.MULTILINE
        )
        assert {*options, *(f"{page.stem}-{name}" for name in subcommands)} <= set(terms)
    assert not pages

    text = support.execute(
        "groff", "-man", "-Tascii", "-P-cbou", prefix / "share/man/man1/headpond-run.1"
    ).stdout
    assert re.search(r"--stage-out SRC:DST\s+Copy out of the buffer", text)


# Each takes the script and then the words typed so far, and prints the matches.
COMPLETERS = {
    "bash": (
        "bash-completion/completions/headpond",
        'source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _headpond; echo "${COMPREPLY[@]}"',
    ),
    # zsh's own helpers work only in its line editor.
    "zsh": (
        "zsh/site-functions/_headpond",
        """
        _describe() { print -r -- ${(M)${${(P)2}%%:*}:#$PREFIX*} }
        _normal() { print -r -- ${(k)commands[(I)$words[1]*]} }
        _files() { }
        compset() { false }
        fpath=($0:h) words=("$@") CURRENT=$# PREFIX=$@[-1]
        autoload _headpond && _headpond
        """,
    ),
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_shell_completes_commands_and_options(shell, prefix):
    need(shell)
    script, driver = COMPLETERS[shell]

    def complete(line):
        result = support.execute(
            shell, "-fc", driver, prefix / "share" / script, "headpond", *line.split(" ")
        )
        assert result.stderr == ""
        return set(result.stdout.split())

    assert complete("sto") == {"stop"}
    assert {"in", "out", "wait"} <= complete("stage ")
    assert complete("run --size 4G --stage-") == {"--stage-in", "--stage-out"}
    assert complete("stage out --wat") == {"--watch"}
    assert complete("stage in --wat") == set()
    assert complete("stage --buffer ") == set()
    assert complete("stage --buffer in o") == {"out"}
    assert "printf" in complete("run --size 4G -- printf")


@pytest.mark.soak
@pytest.mark.parametrize("parts", ["AUTO", "OFF"])
def test_installation_from_a_git_url_runs_the_mpi_workflow_without_its_sources(parts, tmp_path):
    if not (support.ROOT / ".git").exists():
        pytest.skip("these sources are not a git repository")
    clone, prefix = tmp_path / "clone", tmp_path / "prefix"
    command = workflow(prefix)
    options = [f"-DHEADPOND_{part}={parts}" for part in ("FUSE", "GRPC", "MARGO", "SLURM", "ZOOKEEPER")]
    support.execute("git", "clone", support.ROOT.as_uri(), clone)
    support.execute(clone / "scripts/build", *options, timeout=1800)
    support.execute("cmake", "--install", clone / "build", "--prefix", prefix)
    shutil.rmtree(clone)

    output = support.execute(*command, env={"PATH": "/usr/bin:/bin"}, cwd=tmp_path).stdout
    assert "checkpoints are bit-identical" in output
    libraries = support.execute("ldd", prefix / "bin/headpond").stdout
    assert ("libfuse" in libraries) == (parts == "AUTO")
