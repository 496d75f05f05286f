# shellcheck shell=bash
mkdir -p source/{empty,many,locked} unpacked
for i in $(seq 200); do seq "$((i * i))" >"source/many/file $i"; done
echo long >"source/$(printf 'n%.0s' $(seq 200))"
ln 'source/many/file 9' source/hard
ln -s 'many/file 3' source/soft
ln -s /nowhere source/dangling
truncate -s 3M source/sparse
echo end >>source/sparse
chmod 750 source/locked
find source -exec touch -h -d @1400000000 {} +

tar --sort=name -cf plain.tar source
tar -xpf plain.tar -C unpacked
tar --compare -f plain.tar -C unpacked
diff -r --no-dereference source unpacked/source
find unpacked/source -printf '%T@\n' | uniq -c

tar --sparse -czf "$OUTSIDE/sparse.tar.gz" source
rm -r source
tar -xzf "$OUTSIDE/sparse.tar.gz"
tar --sort=name -cf - source | cmp - plain.tar
tar -rf plain.tar unpacked/source/soft
tar -tf plain.tar | tail -n 2
