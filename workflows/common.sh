# shellcheck shell=bash
# What the workflows share: their options, a working directory, jobs with and without a buffer, and times.
# A workflow that takes --ranks (and --mpi) or --nodes sets `ranks` or `nodes` to its default before `begin`.
set -euo pipefail

workflows=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
slurm='' small='' mpi='' ranks='' nodes='' extra=() cleanups=()

usage() {
  cat <<'END'
usage: run [OPTION...] [-- OPTIONS OF headpond run, OR OF sbatch]
  --slurm      submit jobs to Slurm, instead of running on this machine
  --in DIR     work in a temporary directory in DIR, and compare the buffer with it
               (default: $TMPDIR or /tmp; with --slurm, the current directory)
  --keep DIR   work in DIR instead, which must not exist yet, and leave the results there
  --small      a run that only shows that it works
END
  [[ ! $takes_nodes ]] || echo "  --nodes N    the number of nodes"
  [[ ! $takes_ranks ]] || cat <<'END'
  --ranks N    the number of MPI processes on each node (default: 2)
  --mpi NAME   mpich or openmpi: use the commands that end in .NAME, as Debian has them
END
}

die() {
  echo "run: $*" >&2
  exit 2
}

# wrong MESSAGE: the workflow's result is not what it must be.
wrong() {
  echo "run: wrong result: $*" >&2
  exit 1
}

need() { command -v "$1" >/dev/null || die "cannot find $1: $2"; }

# at_exit COMMAND...: the last that was added runs first.
at_exit() {
  cleanups=("${*@Q}" "${cleanups[@]}")
  trap clean_up EXIT
}

clean_up() {
  local cleanup
  for cleanup in "${cleanups[@]}"; do eval "$cleanup" || true; done
}

parse_options() {
  takes_ranks=${ranks:+yes} takes_nodes=${nodes:+yes} parent='' work=''
  while (($#)); do
    [[ $1 != --*=* ]] || set -- "${1%%=*}" "${1#*=}" "${@:2}"
    # shellcheck disable=SC2034 # The workflows read `small`.
    case $1 in
      --slurm) slurm=yes && shift && continue ;;
      --small) small=yes && shift && continue ;;
      --) extra=("${@:2}") && break ;;
      -h | --help) usage && exit ;;
      --in) parent=${2:-} ;;
      --keep) work=${2:-} ;;
      --nodes) [[ $takes_nodes ]] || die "this workflow takes no $1"; nodes=${2:-} ;;
      --ranks) [[ $takes_ranks ]] || die "this workflow takes no $1"; ranks=${2:-} ;;
      --mpi) [[ $takes_ranks ]] || die "this workflow takes no $1"; mpi=${2:-} ;;
      *) usage >&2 && die "there is no option $1" ;;
    esac
    [[ ${2:-} ]] || die "$1 needs a value"
    [[ ! $1 =~ ^--(nodes|ranks)$ || $2 =~ ^[1-9][0-9]{0,5}$ ]] || die "$1 needs a positive number, not '$2'"
    shift 2
  done
  [[ ! $parent || ! $work ]] || die "give --in or --keep, not both"
  ranks=${ranks:-1} nodes=${nodes:-1}
}

# begin OPTION...: reads the options, and finds the commands.
begin() {
  local build
  unset HEADPOND_DIR HEADPOND_SHARED
  parse_options "$@"
  build=$(realpath -m "${HEADPOND_BUILD:-$workflows/../build}")/bin
  if [[ $slurm ]]; then
    need sbatch "leave out --slurm to run on this machine"
    parent=${parent:-.}
  else
    PATH=$build:$PATH
    unset "${!SLURM_@}" # Or mpiexec would spread over an allocation that this runs in.
  fi
  command -v headpond >/dev/null || PATH=$PATH:$workflows/../../../bin # Of an installation.
  need headpond "run scripts/build, or put it on PATH"
  # Job scripts put `time` before their application.
  export TIMEFORMAT='application: %R s' LC_ALL=C PYTHON=${PYTHON:-python3} NODES=$nodes
}

# Goes to a new working directory, with a copy of the workflow's files that every node can see.
enter_directory() {
  local here
  here=$(dirname "$(realpath "$0")")
  if [[ $work ]]; then
    mkdir -- "$work" || die "--keep needs a directory that can be made"
  else
    parent=$(realpath -m -- "${parent:-${TMPDIR:-/tmp}}")
    work=$(mktemp -d -p "$parent" headpond-workflow.XXXXXX) || die "name a writable directory with --in"
    at_exit rm -rf "$work"
  fi
  CDPATH='' cd -- "$work"
  cp -r "$here"/* .
  chmod -R u+w .
}

# use_mpi COMPILER: sets `compiler`, and LAUNCH, the words with which a job script starts its ranks.
use_mpi() {
  compiler=$1${mpi:+.$mpi}
  need "$compiler" "install it, or choose an MPI with --mpi"
  if [[ $slurm ]]; then
    export LAUNCH=srun
    case $mpi in
      mpich) export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmi2} ;;
      openmpi) export SLURM_MPI_TYPE=${SLURM_MPI_TYPE:-pmix} ;;
    esac
  else
    export LAUNCH="mpiexec${mpi:+.$mpi} -n $ranks"
    need "${LAUNCH%% *}" "install it, or choose an MPI with --mpi"
  fi
  # Open MPI otherwise refuses to run as root, or with more ranks than cores (version 4, then version 5).
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}

use_parallel_hdf5() {
  # On Debian, plain h5pcc and plain mpiexec may belong to different MPIs.
  if [[ ! $mpi && $(realpath -m "$(command -v h5pcc || echo .)") =~ /h5pcc\.(mpich|openmpi)$ ]]; then
    mpi=${BASH_REMATCH[1]}
  fi
  use_mpi h5pcc
}

# record SIDE WHAT SECONDS: adds to a cell of the table of times. SIDE is buffered or plain.
record() { printf '%s\t%s\t%s\n' "$@" >>times.tsv; }

seconds_since() { awk "BEGIN { print $EPOCHREALTIME - $1 }"; }

# submit OPTIONS... SCRIPT...: runs a batch job, and prints its seconds, without those in the queue.
# Its output goes to descriptor 3. `sbatch --wait` is not used because it notices a job's end late.
submit() (
  id=$(sbatch --parsable --nodes="$nodes" --ntasks-per-node="$ranks" --output="$log" "$@") || exit
  id=${id%%;*} polls=0
  trap 'scancel "$id"' EXIT
  while
    line=$(SLURM_TIME_FORMAT=%s squeue --noheader --states=all --jobs="$id" --format='%T %S %e') || exit
    read -r state start end <<<"$line"
    [[ $state =~ ^(PENDING|CONFIGURING|RUNNING|COMPLETING|SUSPENDED|REQUEUE) ]]
  do
    if ((++polls < 100)); then sleep 0.2; else sleep 3; fi
  done
  trap - EXIT
  cat "$log" >&3
  [[ $state == COMPLETED ]] || { echo "run: job $id has ended as $state" >&2 && exit 1; }
  echo $((end - start))
)

# run_here FLAG... -- COMMAND...: a job with a buffer, without Slurm.
run_here() { headpond run "$@"; }

# job SIDE [FLAG...] -- SCRIPT [ARGUMENT...]: runs a job, records its times, and leaves its output in $log.
# The flags are those of `headpond run`, as --NAME or --NAME=VALUE. With none, the job has no buffer.
job() {
  local side=$1 flags=() start=$EPOCHREALTIME seconds word own=()
  shift
  while [[ $1 != -- ]]; do flags+=("$1") && shift; done
  shift
  log=$(mktemp "$side-XXXXXX.log")
  if [[ $slurm ]]; then
    for word in "${extra[@]}"; do
      [[ $word == --bb-* && ${#flags[@]} == 0 ]] || own+=("$word")
    done
    { seconds=$(submit "${flags[@]/#--/--bb-}" "${own[@]}" "$@"); } 3>&1
  else
    ((${#flags[@]} == 0)) || set -- run_here "${flags[@]}" "${extra[@]}" -- "$@"
    "$@" 2>&1 | tee "$log"
    seconds=$(seconds_since "$start")
  fi
  record "$side" "application" "$(awk '/^application: / { sum += $2 } END { print sum + 0 }' "$log")"
  record "$side" "whole jobs, with staging" "$seconds"
}

print_times() {
  echo
  awk -F '\t' '
    $1 == "buffered" || $1 == "plain" { if (!seen[$2]++) rows[++count] = $2; sum[$1, $2] += $3 }
    END {
      printf "%-28s %16s %12s\n", "Seconds", "with the buffer", "without"
      for (i = 1; i <= count; ++i)
        printf "%-28s %16.2f %12.2f\n", rows[i], sum["buffered", rows[i]], sum["plain", rows[i]]
    }' times.tsv
  echo "Without the buffer, the files were in $PWD ($(df --output=fstype . | tail -n 1))."
  [[ ! $slurm ]] || echo "Slurm counts a job's time in whole seconds, from when it leaves the queue."
}
