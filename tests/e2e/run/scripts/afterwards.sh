#!/bin/sh
# What a user does with git in a project, in every folder and on every commit.
export PATH="$PWD/bin:$PATH" GIT_EDITOR=true
set +e
exec >/dev/null 2>&1

look() {
    for folder in . closed/inner $(find . -name .git -prune -o -type d -print); do
        (cd "$folder" && { git status; git add --dry-run .; })
    done
}

look
git st
git diff
git log --patch
git rebase --continue
git submodule update
for folder in nested lib; do
    touch $folder/new && git -C $folder add new
done
git commit --allow-empty --only --message mine
git checkout -- .
git stash pop
echo more >>a.txt
git commit --all --message mine
for commit in $(git rev-list --branches --tags); do
    git checkout --force "$commit"
    git commit --allow-empty --message mine
    git status
done
look
exit 0
