# shellcheck shell=bash
# Redirections, descriptors that pass to children, and the working directory.
echo one >out
echo two >>out
{ echo three; /bin/echo four; (echo five); echo six >&2; } >>out 2>&1
cat <out

exec 3<>both 4>&3
echo first >&3
/bin/echo second >&4
exec 3>&- 4>&-
{ read -r line; echo "read: $line"; cat; } <both

cat >here <<END
a here-document in $(basename "$(dirname "$PWD/x/y")")
END
while read -r word _; do echo "word: $word"; done <here
seq 1000 | tee piped | tail -n 1
echo "$(<here)" >/dev/stdout
(set -o noclobber; ! echo again >out) 2>&1 | sed 's/.*: //'
: >here

exec 5<out
rm out
head -n 2 <&5
exec 5<&-

for i in 1 2 3 4; do (for _ in $(seq 50); do echo "writer $i"; done >>log) & done
wait
sort log | uniq -c
rm log

top=$PWD
mkdir -p a/b/c
ln -s a/b short
cd short/c || exit
echo "${PWD#"$top"}"
physical=$(/bin/pwd -P)
echo "${physical#"$top"}"
echo deep >../file
cd -P .. || exit
mv ../../a ../../z
cat file ../b/file
cd / && cd "$top" || exit
echo ./* z/*/*
[[ -d z && -L short && ! -e short && -s both && ! -s here ]]
