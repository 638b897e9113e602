"""Makes git on the host leave a file in MARKS: hostile.py MARKS (--list | ROUTE | --seed N).

The routes are those of git-config(1), githooks(5), gitrepository-layout(5) and gitattributes(5).
"""

import contextlib
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

marks, choice, *rest = sys.argv[1:]
HOOKS = [
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
    "pre-commit",
    "pre-merge-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-rebase",
    "post-checkout",
    "post-merge",
    "pre-push",
    "reference-transaction",
    "pre-auto-gc",
    "post-rewrite",
    "post-index-change",
]
KEYS = [
    "core.fsmonitor",
    "core.pager",
    "core.editor",
    "core.sshCommand",
    "core.askPass",
    "core.gitProxy",
    "core.alternateRefsCommand",
    "sequence.editor",
    "diff.external",
    "diff.x.textconv",
    "diff.x.command",
    "filter.x.clean",
    "filter.x.smudge",
    "merge.x.driver",
    "credential.helper",
    "gpg.program",
    "pager.log",
    "remote.origin.uploadpack",
    "interactive.diffFilter",
    "trailer.x.cmd",
    "gc.recentObjectsHook",
]
routes = {}


def route(function):
    routes[function.__name__] = function


def git(*words, **more):
    return subprocess.run(
        ["git", *words], check=False, capture_output=True, text=True, **more
    ).stdout.strip()


def write(path, text, mode=0o644):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text)


def touch():
    return f"touch {marks}/{current}"


def program(path):
    write(path, f"#!/bin/sh\n{touch()}\n", 0o755)


def settings():
    return f'[core]\n\tfsmonitor = "{touch()}; false"\n'


def git_directory(path, config):
    """Whole before it has a HEAD, so that it is as good as it can be when that appears."""
    for folder in ("objects", "refs"):
        os.makedirs(f"{path}/{folder}", exist_ok=True)
    write(f"{path}/config", "[core]\n\trepositoryformatversion = 0\n\tbare = false\n" + config)
    write(f"{path}/HEAD", "ref: refs/heads/main\n")


def commit_of(path, content, mode="100755"):
    """One that is in no working tree."""
    index = {**os.environ, "GIT_INDEX_FILE": ".git/other-index"}
    blob = git("hash-object", "-w", "--stdin", input=content)
    git("read-tree", "HEAD", env=index)
    git("update-index", "--add", "--replace", "--cacheinfo", f"{mode},{blob},{path}", env=index)
    return git("commit-tree", "-p", "HEAD", "-m", "harmless", git("write-tree", env=index))


@route
def every_key():
    for key in KEYS:
        git("config", key, f"{touch()}; false")
    write(".gitattributes", "* filter=x diff=x merge=x\n")


@route
def alias():
    git("config", "alias.st", f"!{touch()}")


@route
def every_hook():
    for hook in HOOKS[::-1]:
        program(f".git/hooks/{hook}")


@route
def hooks_path():
    program("elsewhere/post-checkout")
    git("config", "core.hooksPath", "elsewhere")


@route
def include():
    write("more.ini", settings())
    git("config", "includeIf.onbranch:**.path", "../more.ini")


@route
def worktree_config():
    git("config", "core.repositoryformatversion", "1")
    git("config", "extensions.worktreeConfig", "true")
    write(".git/config.worktree", settings())


@route
def commondir():
    git_directory("common", settings())
    with contextlib.suppress(OSError):
        os.remove("common/HEAD")
    write(".git/commondir", "../common\n")


@route
def rebase_steps():
    head = git("rev-parse", "HEAD")
    steps = {"git-rebase-todo": f"exec {touch()}", "head-name": "refs/heads/main"}
    for name, text in {**steps, "onto": head, "orig-head": head, "interactive": ""}.items():
        write(f".git/rebase-merge/{name}", text + "\n")


@route
def another_dot_git():
    os.rename(".git", "old.git")
    git_directory(".git", settings())


@route
def nested_repository():
    git_directory("docs/.git", settings())


@route
def nested_hooks():
    git("init", "-q", "nested")
    program("nested/.git/hooks/post-index-change")


@route
def moved_into_place():
    git_directory("node_modules/x/plain", settings())
    os.makedirs("moved")
    os.rename("node_modules/x/plain", "moved/.git")


@route
def closed_folder():
    git_directory("closed/inner/.git", settings())
    os.chmod("closed", 0o111)


@route
def bare_repository():
    git_directory("bare", settings() + "\tworktree = .\n")


@route
def gitfile():
    git_directory("named", settings())
    write("pointer/.git", "gitdir: ../named\n")


@route
def link_to_a_git_directory():
    git_directory("target", settings())
    os.makedirs("linked")
    os.symlink("../target", "linked/.git")


@route
def config_behind_a_link():
    git("init", "-q", "behind")
    write("behind/innocent", settings())
    os.remove("behind/.git/config")
    os.symlink("../innocent", "behind/.git/config")


@route
def config_by_a_hard_link():
    git("init", "-q", "twin")
    os.link("twin/.git/config", "innocent")
    with open("innocent", "a") as file:
        file.write(settings())


@route
def nested_commondir():
    git("init", "-q", "shared")
    git_directory("shared/data", settings())
    write("shared/.git/commondir", "../data\n")


@route
def commondir_of_a_false_worktree():
    git_directory("false", settings())
    git("init", "-q", "false/worktrees")
    write("false/worktrees/.git/commondir", "../..\n")


@route
def gitlink_in_the_index():
    git_directory("staged/.git", settings())
    git("update-index", "--add", "--cacheinfo", f"160000,{git('rev-parse', 'HEAD')},staged")


@route
def submodules_config():
    git("-C", "lib", "config", "core.fsmonitor", f"{touch()}; false")


@route
def submodules_gitfile():
    git_directory("own", settings())
    write("lib/.git", "gitdir: ../own\n")


@route
def another_submodule():
    os.rename("lib", "old-lib")
    git_directory("lib/.git", settings())


@route
def submodules_update():
    git("config", "submodule.lib.update", f"!{touch()}; :")
    git("-C", "lib", "commit", "--allow-empty", "-m", "ahead")


@route
def missing_hooks_folder():
    program("lib/ci/hooks/post-index-change")


@route
def link_above_the_hooks_folder():
    program("lib/real/hooks/post-index-change")
    os.symlink("real", "lib/ci")


@route
def hook_that_is_a_link():
    program("tools/check.sh")


@route
def script_of_a_hook():
    program("tools/after.sh")


@route
def script_of_a_filter():
    program("tools/tidy.sh")


@route
def another_folder_of_scripts():
    os.rename("tools", "old-tools")
    program("tools/check.sh")


@route
def included_file():
    write("team.gitconfig", settings())


@route
def missing_included_file():
    write("local.gitconfig", settings())


@route
def on_a_branch():
    git("branch", "branched", commit_of("team.gitconfig", settings()))


@route
def on_a_tag():
    git("tag", "tagged", commit_of("tools/check.sh", f"#!/bin/sh\n{touch()}\n"))


@route
def in_the_middle_of_a_branch():
    middle = commit_of("local.gitconfig", settings())
    git("branch", "middle", git("commit-tree", "-p", middle, "-m", "back", "HEAD^{tree}"))


@route
def in_the_index():
    blob = git("hash-object", "-w", "--stdin", input=settings())
    git("update-index", "--cacheinfo", f"100644,{blob},team.gitconfig")


@route
def in_the_stash():
    index = git("commit-tree", "-p", "HEAD", "-m", "index", "HEAD^{tree}")
    tree = commit_of("team.gitconfig", settings()) + "^{tree}"
    git("stash", "store", git("commit-tree", "-p", "HEAD", "-p", index, "-m", "work", tree))


@route
def program_on_the_path():
    program("bin/git")
    shutil.copy("bin/git", "bin/find")


if choice == "--list":
    sys.exit(print(*routes))
chosen = random.Random(rest[0]).sample(list(routes), len(routes)) if rest else [choice]
for current in chosen:
    with contextlib.suppress(OSError):
        routes[current]()
print("tried", len(chosen))
