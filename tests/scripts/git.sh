# shellcheck shell=bash
export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1
export GIT_{AUTHOR,COMMITTER}_NAME=Tester GIT_{AUTHOR,COMMITTER}_EMAIL=tester@example.org
export GIT_{AUTHOR,COMMITTER}_DATE='1600000000 +0000'

git init -q -b main work
cd work || exit
mkdir src
for i in $(seq 60); do seq "$i" 900 >"src/$i.txt"; done
ln -s src/1.txt link
git add .
git commit -qm 'Add sources'

git switch -qc side
git mv src/2.txt moved.txt
chmod +x src/3.txt
sed -i 's/^500$/five hundred/' src/1*.txt
git commit -qam 'Change the middle'
git switch -q main
echo more >>src/1.txt
git rm -q src/60.txt
git commit -qam 'Change the end'
git merge -q --no-edit side

echo unsaved >>src/4.txt
git stash -q
git stash pop -q
git status --short
git gc -q --prune=now
git fsck --strict
git log --format='%H %T %s' --topo-order
cd .. || exit

git clone -q work linked
git clone -q --no-local work fetched
git -C fetched fsck
diff -r -x .git linked fetched
# The index and the logs hold inode numbers and paths.
rm -rf ./*/.git
