# An environment for Spack 1.0 or later: spack -e spack install
spack:
  repos:
    headpond: $env/spack_repo/headpond
  specs:
    - headpond +fuse +grpc +margo
  packages:
    # Spack's fusermount3 is not set-uid, and would be found before the system's, which is.
    libfuse:
      require: "~utils"
  concretizer:
    unify: true
  view: true
