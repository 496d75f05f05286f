# shellcheck shell=bash
mkdir -p source/inner
seq 50000 >source/inner/numbers
ln source/inner/numbers source/hard
ln -s inner/numbers source/soft
chmod 640 source/hard
find source -exec touch -h -d @1400000000 {} +

rsync -aH source/ "$OUTSIDE/mirror"
rsync -aH "$OUTSIDE/mirror/" returned
echo "changes: $(rsync -aHi source/ returned | wc -l)"
echo more >>source/hard
rm source/soft
rsync -aHi --inplace --no-whole-file --delete source/ returned | sort
diff -r source returned
rm -r "$OUTSIDE/mirror"
