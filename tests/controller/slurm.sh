#!/usr/bin/env bash
# usage: slurm/testbed -- tests/controller/slurm.sh DEVICE OTHER
# Jobs on n1 share DEVICE through the controller, then take turns on OTHER without it. Prints a line for each step.
# shellcheck disable=SC2016  # The jobs' scripts are expanded by the jobs.
set -Eeuo pipefail

echo "device = \"$1\"" >>/etc/headpond/site.toml # The last pool is `disk`.
work=$TESTBED/work
install -d -m 777 "$work"
cd "$work"
trap 'tail -n 20 "$work"/*.out "$TESTBED/log/n1" >&2' ERR

as() { setpriv --reuid="$1" --regid="$1" --init-groups env USER="$1" HOME="$TESTBED/home/$1" "${@:2}"; }
job() { as "$1" sbatch --parsable --nodelist=n1 --mem=256 "${@:3}" --wrap "set -e; $2"; }
grants() { headpond grant list | sed -n 's/^  //p' | paste -sd ';'; }
running() { [[ $(squeue --noheader) ]]; }
finish() { while running; do sleep 1; done; }
await() { until [[ -e holding-$1 ]]; do [[ $(squeue --noheader --user="$1") ]] && sleep 1 || return; done; }
hold='; touch holding-$USER; until [ -e go ]; do sleep 1; done'

scratch=(--bb-size=16M --bb-medium=disk)
job alice 'echo first > $HEADPOND_DIR/own'"$hold" "${scratch[@]}" --bb-stage-out="own:$work/alice" >/dev/null
job carol 'echo second > $HEADPOND_DIR/own'"$hold" "${scratch[@]}" --bb-stage-out="own:$work/carol" >/dev/null
await alice
await carol
echo "at once: $(grants)"
as carol sh -c ': < /dev/headpond/job-1' 2>/dev/null || echo "another user is refused"
touch go
finish
echo "staged out: $(cat alice) $(cat carol), left: $(grants)"

as alice headpond buffer create data --size=32M --medium=disk --group=team --nodelist=n1 >/dev/null
job alice 'seq 1000 > $HEADPOND_DIR/numbers' --bb-persistent=data >/dev/null
finish
rm go holding-*
job bob 'tail -n 1 $HEADPOND_DIR/numbers > read; touch $HEADPOND_DIR/new || echo only >> read'"$hold" --bb-persistent=data:ro >/dev/null
await bob
echo "read $(paste -s read -d " "): $(grants)"
touch go
finish
as alice headpond buffer destroy data >/dev/null
finish

headpond grant detach "$1"
rmmod headpond
sed -i "s|$1|$2|" /etc/headpond/site.toml
for user in alice carol; do
  job "$user" 'echo $USER > $HEADPOND_DIR/$USER; ls $HEADPOND_DIR >> turn-$USER' "${scratch[@]}" >/dev/null
  finish
done
echo "in turn: $(cat turn-alice) $(cat turn-carol)"
echo "states: $(squeue --noheader --states=all --format=%T | sort -u), left: $(grants)"
