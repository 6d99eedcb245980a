"""A real checkout, as a guest gets it: git itself judges what is left."""

import io
import shutil
import subprocess
from pathlib import Path

import pytest

from emutrace.provision.guest_files import cpio
from emutrace.provision.guest_files.copies import add_copy
from emutrace.provision.guest_files.file_tree import FileTree
from emutrace.provision.guest_files.git_credentials import without_credentials

HEADER = "http.https://example.invalid/.extraheader"


def git(folder, *words):
    settings = ("user.name=A", "user.email=a@example.invalid", "protocol.file.allow=always")
    options = [word for each in settings for word in ("-c", each)]
    done = subprocess.run(["git", "-C", folder, *options, *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def repository(name):
    git(".", "init", "-q", "-b", "main", name)
    Path(name, "source").write_text(name)
    git(name, "add", ".")
    git(name, "commit", "-qm", "First")


@pytest.fixture
def checkout():
    for name in ("lib", "top", "top/nested"):
        repository(name)
    git("top", "submodule", "add", "-q", "../lib", "vendor/lib")
    git("top", "commit", "-qm", "Second")
    git("top", "tag", "-am", "One", "v1", "HEAD^")
    git("top", "config", "extensions.worktreeConfig", "true")
    git("top", "worktree", "add", "-q", "side")
    git("top", "clone", "-q", "--bare", "../lib", "mirror.git")
    for folder in ("top", "top/vendor/lib", "top/nested", "top/mirror.git"):
        git(folder, "config", HEADER, "AUTHORIZATION: basic made-up-header")
    git("top/side", "config", "--worktree", "tool.anything", "made-up-worktree")
    git("top", "remote", "add", "origin", "https://me:made-up-url@example.invalid/top?t=made-up")
    git("top", "config", "url.https://made-up-instead@example.invalid/.insteadOf", "x:")
    git("top", "config", "core.sshCommand", "sshpass -p made-up-ssh ssh")
    git("top", "config", "credential.helper", "store --file=stored")
    git("top", "config", "includeIf.gitdir:/.path", "../included")
    git("top", "update-ref", "-m", "pull https://made-up-log@example.invalid/x", "HEAD", "v1^{}")
    git("top", "reset", "-q", "HEAD@{1}")
    for name, text in {
        "included": "[include]\npath = deeper\n",
        "deeper": "[github]\ntoken = made-up-included\n",
        "stored": "https://me:made-up-stored@example.invalid\n",
        ".git-credentials": "https://me:made-up-default@example.invalid\n",
        ".git/FETCH_HEAD": f"{'0' * 40}\t\tbranch 'a' of https://made-up-fetch@example.invalid/x\n",
        ".git/hooks/pre-push": "curl -H made-up-hook\n",
    }.items():
        Path("top", name).write_text(text)


def copied(request):
    add_copy(tree := FileTree(), request)
    cpio.write_archive(archive := io.BytesIO(), without_credentials(tree.entries))
    return archive.getvalue()


@pytest.mark.usefixtures("checkout")
def test_no_credential_is_copied_under_any_name():
    Path("link").symlink_to("top/.git/config")
    for request in ("top", "top/.git:elsewhere", "top/.git/config:settings", "top/deeper", "link"):
        assert b"made-up" not in copied(request), request


@pytest.mark.usefixtures("checkout")
def test_git_gives_the_same_answers():
    def answers():
        questions = ("describe --dirty --always", "log --oneline", "submodule status", "reflog -1")
        folders = ("top", "top/vendor/lib", "top/side", "top/nested")
        return [git(folder, *each.split()) for folder in folders for each in questions]

    before, archive = answers(), copied("top:/top")
    shutil.rmtree("top")
    subprocess.run(["cpio", "-id", "--quiet"], input=archive, check=True)
    assert answers() == before and before[0].startswith("v1-1-g")
    assert git("top", "remote", "get-url", "origin") == "https://example.invalid/top\n"
