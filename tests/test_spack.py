"""The Spack package agrees with the CMake build. Spack is not run: its directives are only recorded."""

import json
import re
import runpy
import shlex
import sys
from types import SimpleNamespace

import pytest

import support

SPACK = support.ROOT / "spack"
REPOSITORY = SPACK / "spack_repo/headpond"
# What the build looks for, and Spack's name for it. None if Spack need not supply it.
SPACK_NAMES = {
    "CLI11": "cli11",
    "GTest": None,
    "PkgConfig": "pkgconfig",
    "Protobuf": "protobuf",
    "Threads": None,
    "fmt": "fmt",
    "fuse3": "libfuse",
    "hwloc": "hwloc",
    "libcrypto": "openssl",
    "libpmem": "pmdk",
    "libxxhash": "xxhash",
    "margo": "mochi-margo",
    "nlohmann_json": "nlohmann-json",
    "prometheus-cpp-pull": "prometheus-cpp",
    "spdlog": "spdlog",
    "tomlplusplus": "tomlplusplus",
    "zydis": "zydis",
}


@pytest.fixture
def recipe(monkeypatch):
    variants, dependencies = [], []

    class CMakePackage:
        def __init__(self, enabled):
            self.enabled = enabled

        def define(self, name, value):
            return f"-D{name}:BOOL={'ON' if value else 'OFF'}"

        def define_from_variant(self, name, variant):
            assert variant in variants
            return self.define(name, variant in self.enabled)

    def ignore(*_, **__):
        pass

    directives = SimpleNamespace(
        variant=lambda name, **_: variants.append(name),
        depends_on=lambda spec, **_: dependencies.append(re.match(r"[\w-]+", spec)[0]),
        license=ignore,
        requires=ignore,
        version=ignore,
    )
    monkeypatch.setitem(sys.modules, "spack.package", directives)
    cmake = SimpleNamespace(CMakePackage=CMakePackage, generator=ignore)
    monkeypatch.setitem(sys.modules, "spack_repo.builtin.build_systems.cmake", cmake)
    package = runpy.run_path(str(REPOSITORY / "packages/headpond/package.py"))["Headpond"]
    return SimpleNamespace(package=package, variants=variants, dependencies=dependencies)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return tmp_path_factory.mktemp("configured")


def configure(tree, *options, **keywords):
    return support.execute("cmake", "-G", "Ninja", "-S", support.ROOT, "-B", tree, *options, **keywords)


def test_each_optional_part_is_a_variant_that_sets_its_option(recipe):
    cache = support.built("CMakeCache.txt").read_text()
    parts = re.findall(r"^HEADPOND_(\w+)-STRINGS:INTERNAL=ON;OFF;AUTO$", cache, re.MULTILINE)

    assert sorted(recipe.variants) == sorted(part.lower() for part in parts)
    for part in parts:
        switched_on = [word for word in recipe.package([part.lower()]).cmake_args() if word.endswith("=ON")]
        assert switched_on == [f"-DHEADPOND_{part}:BOOL=ON"]


def test_package_depends_on_every_library_that_the_build_looks_for(recipe):
    files = [support.ROOT / "CMakeLists.txt", *support.ROOT.glob("cmake/*.cmake")]
    for directory in "client", "fs", "services", "slurm":
        files += (support.ROOT / directory).rglob("CMakeLists.txt")
    search = r"(?:find_package\(|pkg_check_modules\((?:[A-Z0-9_]+ )+)([\w-]+)"
    wanted = {name for file in files for name in re.findall(search, file.read_text())}

    assert wanted == SPACK_NAMES.keys()
    assert set(SPACK_NAMES.values()) - {None} <= set(recipe.dependencies)


def test_package_builds_this_repository_and_the_environment_asks_for_its_variants(recipe):
    yaml = pytest.importorskip("yaml")
    environment = yaml.safe_load((SPACK / "spack.yaml").read_text())["spack"]
    [spec] = environment["specs"]

    assert recipe.package.git == support.ROOT.as_uri()
    assert environment["repos"]["headpond"].replace("$env", str(SPACK)) == str(REPOSITORY)
    assert yaml.safe_load((REPOSITORY / "repo.yaml").read_text())["repo"]["namespace"] == REPOSITORY.name
    assert set(re.findall(r"[+~](\w+)", spec)) <= set(recipe.variants)


def test_with_no_variant_every_optional_part_is_left_out(recipe, tree):
    assert "not used by the project" not in configure(tree, *recipe.package([]).cmake_args()).stderr

    assert not re.findall(r"libfuse|headpond_(?:grpc|margo|spank)|gtest", (tree / "build.ninja").read_text())
    commands = {
        each["file"]: each["command"] for each in json.loads((tree / "compile_commands.json").read_text())
    }
    # No other build compiles these two.
    for source in "fuse/absent.cc", "failover/zookeeper.cc":
        words = shlex.split(commands[str(support.ROOT / "services" / source)])
        flags = [word for word in words if word.startswith(("-D", "-I", "-std"))]
        support.execute("c++", *flags, "-c", support.ROOT / "services" / source, cwd=tree)
    assert b"this build has no ZooKeeper client" in (tree / "zookeeper.o").read_bytes()


def test_part_that_cannot_be_built_is_refused_if_on_and_left_out_if_auto(tree):
    no_slurm = "-DHEADPOND_TESTS=OFF", "-DSLURM_INCLUDE_DIR=OFF"

    assert (
        "HEADPOND_SLURM needs slurm/spank.h"
        in configure(tree, *no_slurm, "-DHEADPOND_SLURM=on", status=1).stderr
    )
    assert "must be ON, OFF or AUTO" in configure(tree, *no_slurm, "-DHEADPOND_SLURM=maybe", status=1).stderr
    assert "HEADPOND_SLURM is left out" in configure(tree, *no_slurm, "-DHEADPOND_SLURM=auto").stdout
