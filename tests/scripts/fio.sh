# shellcheck shell=bash
# job NAME OPTION...: prints the job's name, its error, and the KiB that it read and wrote.
job() {
  fio --name="$1" --size=8M --verify=crc32c --verify_fatal=1 --verify_state_save=0 --minimal "${@:2}" |
    cut -d ';' -f 3,5,6,47
  stat -c '%n %s' "$1"*
  rm "$1"*  # The blocks' headers hold the time.
}

job sequential --rw=write --bs=1M --ioengine=sync --end_fsync=1
job random --rw=randwrite --bs=4k --ioengine=psync --fsync=64
job uneven --rw=write --bsrange=512-64k --ioengine=vsync --fallocate=none
job mapped --rw=randwrite --bs=16k --ioengine=mmap
job several --rw=randwrite --bs=8k --ioengine=pvsync --nrfiles=4 --numjobs=2
job threads --rw=randwrite --bs=4k --ioengine=psync --thread --numjobs=2 --offset_increment=8M --filename=threads
job queued --rw=randwrite --bs=8k --ioengine=libaio --iodepth=16 --iodepth_batch=4 --fsync=32 --numjobs=2
job reaped --rw=randwrite --bs=64k --ioengine=libaio --iodepth=8 --iodepth_batch_complete_min=0 --userspace_reap
job posix --rw=randwrite --bs=64k --ioengine=posixaio --iodepth=4
