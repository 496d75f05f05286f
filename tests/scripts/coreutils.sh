# shellcheck shell=bash
mkdir -p tree/sub/deep
seq 200000 >tree/numbers
split -l 30000 tree/numbers tree/sub/part-
cat tree/sub/part-* | cmp - tree/numbers
sort -r -S 200K -T . -o tree/sorted tree/numbers
tac tree/sorted | head -n 3 || true
tail -c 14 tree/numbers
wc tree/numbers

ln tree/numbers tree/hard
ln -s ../numbers tree/sub/soft
touch -d @1500000000.25 tree/sorted
chmod 604 tree/sorted
install -D -m 750 tree/sorted tree/bin/tool
truncate -s 10M tree/sparse
printf island | dd of=tree/sparse bs=4096 seek=1000 conv=notrunc status=none
od -A d -c tree/sparse

cp -a tree copy
diff -r tree copy
stat -c '%n %F %a %h %s %.9Y' copy/sorted
[[ copy/hard -ef copy/numbers && ! copy/hard -ef tree/hard ]]
readlink copy/sub/soft
realpath --relative-to=. copy/sub/soft
du --apparent-size --bytes copy/sparse

# To another file system and back.
mv copy "$OUTSIDE/copy"
mv "$OUTSIDE/copy" returned
diff -r tree returned

mv --backup=numbered tree/sorted tree/hard
shred -n 1 -u returned/sparse
rm -r returned/sub
ls -RF
for doomed in 'rmdir tree' 'mkdir tree' 'cat missing' 'cat tree' 'ln tree link' 'mv tree tree/sub' 'rm tree/numbers/'; do
  $doomed 2>&1 || echo "status $?"
done
