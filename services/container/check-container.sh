# shellcheck shell=sh
# Apptainer reads this as it starts a container. Where a loader is, the preload speaks for itself.

# To a bare directory Apptainer gives the job's variables only if there is no script, and now there is this one.
# shellcheck source=/dev/null
[ -f /.singularity.d/env/99-base.sh ] || . /.inject-apptainer-env.sh

headpond_loader=
for headpond_path in /lib64/ld-*.so* /lib/ld-*.so*; do
  [ ! -e "$headpond_path" ] || headpond_loader=$headpond_path
done
if [ -z "$headpond_loader" ]; then
  if [ ! -d "${HEADPOND_DIR:-}" ]; then
    echo "headpond: this container has no dynamic loader, so its programs cannot use the preload" >&2
    echo "          They cannot reach the buffer. Start the buffer with FUSE." >&2
  elif [ "${HEADPOND_QUIET_FALLBACK:-0}" = 0 ]; then
    echo "headpond: this container has no dynamic loader, so its programs cannot use the preload" >&2
    echo "          They reach the buffer through FUSE, which is slower." >&2
  fi
fi
unset headpond_loader headpond_path
