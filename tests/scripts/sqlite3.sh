# shellcheck shell=bash
for journal in delete truncate wal; do
  sqlite3 -bail "$journal.db" <<END
PRAGMA journal_mode = $journal;
PRAGMA cache_size = 10;
CREATE TABLE item(id INTEGER PRIMARY KEY, label TEXT);
INSERT INTO item SELECT value, printf('item %08d', value * 7919 % 10007) FROM generate_series(1, 20000);
CREATE INDEX by_label ON item(label);
BEGIN; DELETE FROM item WHERE id > 100; ROLLBACK;
DELETE FROM item WHERE id % 3 = 0;
VACUUM;
END
  # Two writers at once keep each other out only if file locks work.
  writers=()
  for _ in 1 2; do
    for _ in $(seq 20); do
      echo "BEGIN IMMEDIATE; INSERT INTO item SELECT max(id) + 1, 'late' FROM item; COMMIT;"
    done | sqlite3 -bail -cmd '.timeout 60000' "$journal.db" &
    writers+=($!)
  done
  for writer in "${writers[@]}"; do wait "$writer"; done

  sqlite3 "$journal.db" 'PRAGMA mmap_size = 100000000' 'PRAGMA integrity_check' \
    'SELECT count(*), sum(id), min(label), max(label) FROM item'
  sqlite3 "$journal.db" .dump >"$journal.sql"
  rm "$journal".db*
done
