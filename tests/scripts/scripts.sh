# shellcheck shell=bash disable=SC2016
# Scripts are run from where they lie, which needs no FUSE.
mkdir bin
printf '#!  /bin/sh -u  \necho "${0##*/} $- $# $1"\n' >bin/greet
printf '#!/usr/bin/env -S awk -f\nBEGIN { print ARGV[1] }\n' >bin/first
printf 'echo "no interpreter named, $1"\n' >bin/bare
printf '#!/no/such/shell\n' >bin/lost
bin/greet denied 2>/dev/null || echo "status $?"
chmod +x bin/*
bin/greet 'two words'
PATH=$PWD/bin:$PATH greet {1..300}
find bin -name first -exec {} spawned \;
bin/bare at-all
env bin/lost 2>/dev/null || echo "status $?"
env ./bin 2>/dev/null || echo "status $?"
