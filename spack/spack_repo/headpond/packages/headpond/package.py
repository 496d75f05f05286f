import pathlib

from spack.package import depends_on, license, requires, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage, generator


class Headpond(CMakePackage):
    """A burst buffer for HPC jobs: each job gets its own file system on each node, in DRAM, persistent
    memory or a local disk, and its data is staged in before it and out after it."""

    # The clone that this file is in. package_attributes in packages.yaml can name another.
    git = pathlib.Path(__file__).resolve().parents[5].as_uri()

    license("Apache-2.0")

    version("main", branch="main")

    variant("fuse", default=True, description="Serve programs that the preload cannot reach")
    variant("grpc", default=True, description="The gRPC transport, for Ethernet")
    variant("margo", default=False, description="The Margo transport, for HPC fabrics")
    variant("slurm", default=False, description="The SPANK plugin, for the release of Slurm that is given")
    # Spack's zookeeper is the Java server, with no C client.
    variant("zookeeper", default=False, description="Detect lost nodes with the system's ZooKeeper C client")

    requires("platform=linux")
    generator("ninja")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.20:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("python@3.7:", type="build")

    # The upper bounds keep to the interfaces that Headpond has been built with.
    depends_on("cli11@2.1:2.4")
    depends_on("fmt@9:10")
    depends_on("hwloc@2:")
    depends_on("nlohmann-json@3.11:")
    depends_on("pmdk")
    depends_on("prometheus-cpp@1:")
    depends_on("protobuf@21")
    depends_on("spdlog@1.10:1.14")
    depends_on("tomlplusplus@3.3:")
    depends_on("xxhash@0.8:")
    depends_on("zydis@4", when="target=x86_64:")

    depends_on("libfuse@3.5:", when="+fuse")
    depends_on("grpc@1.45:1.54 +shared cxxstd=14", when="+grpc")
    depends_on("openssl@1.1.1:", when="+grpc")
    depends_on("mochi-margo@0.17:", when="+margo")
    depends_on("mercury@2.3:", when="+margo")
    depends_on("openssl@1.1.1:", when="+margo")
    depends_on("slurm", when="+slurm")

    sanity_check_is_file = ("bin/headpond", "include/headpond.h")

    def cmake_args(self):
        return [
            self.define("HEADPOND_TESTS", False),
            self.define_from_variant("HEADPOND_FUSE", "fuse"),
            self.define_from_variant("HEADPOND_GRPC", "grpc"),
            self.define_from_variant("HEADPOND_MARGO", "margo"),
            self.define_from_variant("HEADPOND_SLURM", "slurm"),
            self.define_from_variant("HEADPOND_ZOOKEEPER", "zookeeper"),
        ]
