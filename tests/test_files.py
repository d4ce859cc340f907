"""Outputs: checked first, whole or absent, and with the old file's mode."""

import errno
import gzip
import os
import shutil
import signal
import stat
import subprocess
import sys

import pytest
from helpers import COMMAND, MODEL, run, small_model, snapshot

import keras_transformer as kt
from keras_transformer.cli.streams import open_output
from keras_transformer.files import new_folder, replacing_file, write_file
from keras_transformer.training.run_folder import RunFolder


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_file_keeps_its_mode_and_its_links(tmp_path, mode):
    old = tmp_path / ("长" * 84)
    old.write_text("old")
    old.chmod(mode)
    (tmp_path / "link").symlink_to(old)
    with replacing_file(tmp_path / "link") as path:
        assert stat.S_IMODE(path.stat().st_mode) == mode  # while it is written too
        path.write_text("new")
        assert old.read_text() == "old"
    assert (old.read_text(), stat.S_IMODE(old.stat().st_mode)) == ("new", mode)
    assert (tmp_path / "link").is_symlink() and len(names(tmp_path)) == 2


def test_an_empty_folder_is_filled_and_stays(tmp_path):
    tmp_path.chmod(0o750)
    (tmp_path / "lost+found").mkdir()
    before = tmp_path.stat()
    with new_folder(tmp_path) as folder:
        (folder / "variables").mkdir()
        (folder / "a").write_text("a")
    assert names(tmp_path) == ["a", "lost+found", "variables"]
    assert os.path.samestat(before, tmp_path.stat()) and before.st_mode == tmp_path.stat().st_mode


def test_a_failure_leaves_nothing_and_a_full_disk_names_the_output(tmp_path):
    with pytest.raises(OSError) as caught, new_folder(tmp_path / "a" / "b"):
        raise RuntimeError(f"variables.data; {os.strerror(errno.ENOSPC)} [Op:SaveV2]")
    assert (caught.value.errno, caught.value.filename) == (errno.ENOSPC, str(tmp_path / "a" / "b"))
    assert not names(tmp_path)


@pytest.mark.parametrize(("call", "name"), [("save", "a.keras"), ("save_weights", "a.weights.h5")])
def test_a_saved_model_is_replaced_only_by_a_whole_one(tmp_path, monkeypatch, call, name):
    save = getattr(small_model(), call)
    save(tmp_path / name)
    before = snapshot(tmp_path)
    monkeypatch.setattr(kt.Transformer, "save_own_variables", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        save(tmp_path / name)
    assert snapshot(tmp_path) == before and names(tmp_path) == [name]


def test_a_folder_that_cannot_be_removed_does_not_hide_the_error(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "rmtree", lambda *_, **__: None)  # as on Windows, with an open file
    with pytest.raises(kt.InputError, match="corpus"), RunFolder(tmp_path / "run").locked():
        raise kt.InputError("A bad corpus.")


def test_lines_so_far_are_never_under_the_real_name(tmp_path):
    with pytest.raises(KeyboardInterrupt), open_output(str(tmp_path / "out.gz")) as file:
        print("one", file=file, flush=True)
        assert not (tmp_path / "out.gz").exists()
        raise KeyboardInterrupt
    [kept] = tmp_path.iterdir()
    assert kept.name.startswith("partial-") and gzip.decompress(kept.read_bytes()) == b"one\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("writer", ["replacing_file", "new_folder"])
def test_a_signal_leaves_no_half_output(tmp_path, writer, number):
    script = f"""
import signal, sys
from keras_transformer import files
with files.{writer}(sys.argv[1]) as path:
    (path / "a" if path.is_dir() else path).write_text("half")
    signal.raise_signal({number.value})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path / "out"]).returncode == -number
    assert not (tmp_path / "out").exists()
    assert number == signal.SIGKILL or not names(tmp_path)


def test_ctrl_c_waits_until_a_folder_is_filled(tmp_path, monkeypatch, request):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    rename = os.rename
    monkeypatch.setattr(os, "rename", lambda *x: (rename(*x), signal.raise_signal(signal.SIGINT)))
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path) as folder:
        (folder / "a").touch()
        (folder / "b").touch()
    assert names(tmp_path) == ["a", "b"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("translate run --input a.md --output locked.csv", "it is read-only"),
        ("translate run --input a.md --output locked/new", "its folder is read-only"),
        ("translate run --input a.md --output run/model.keras", "also an input"),
        ("translate run --input a.md --output new/", "existing folder"),
        ("translate-file run a.md --output link.md", "also an input"),
        ("translate-file run a.md --output locked/b.md", "its folder is read-only"),
        ("evaluate run --source a.md --target a.md --sentences locked.csv", "it is read-only"),
        ("attention run May --output locked/a.png", "its folder is read-only"),
        ("attention run May --output picture", "must end in"),
        ("export run locked", "it is read-only"),
        ("train --source a.md --target a.md --output locked", "it is read-only"),
        ("export run a.md/new", "a.md is not a folder"),
        ("import-hf run locked/new", "its folder is read-only"),
    ],
)
def test_an_output_is_refused_before_the_model_is_loaded(
    refused, tmp_path, monkeypatch, arguments, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kt.Translator, "load", pytest.fail)
    shutil.copytree(MODEL, "run")
    (tmp_path / "a.md").write_text("A dog runs.\n")
    (tmp_path / "link.md").hardlink_to("a.md")
    (tmp_path / "locked.csv").touch(0o444)
    (tmp_path / "locked").mkdir(0o555)
    before = snapshot(tmp_path)
    assert cause in refused(*arguments.split())
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("redirections", ["--output f < f", "--input f >> f"])
def test_a_standard_stream_that_is_the_same_file_is_refused(tmp_path, redirections):
    (tmp_path / "f").write_text("A dog runs.\n")
    command = ["sh", "-c", f'"$@" {redirections}', "-", *COMMAND, "translate", MODEL]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "also an input" in done.stderr
    assert (tmp_path / "f").read_text() == "A dog runs.\n"


def with_mounts(folder, script):
    """Run a shell script whose mounts no other process sees. "$@" is our command."""
    private = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("needs a mount namespace")
    return run(*private, "sh", "-ec", script, "-", *COMMAND, cwd=folder)


def test_a_file_that_is_a_mount_point(tmp_path):
    script = f"""
mkdir disk; mount -t tmpfs -o size=8k none disk
echo old > disk/out; touch out; mount --bind disk/out out
write() {{ {sys.executable} -c "
from keras_transformer.files import replacing_file
with replacing_file('out') as path: path.write_text($1)"; }}
write "'x' * 99999" 2>&1 | tail -1; cat out
write "'longer'"; cat disk/out; write "'!'"; cat disk/out
"""
    error, rest = with_mounts(tmp_path, script).split("\n", 1)
    assert error.endswith("No space left on device: 'out'") and rest == "old\nlonger!"
    assert names(tmp_path) == ["disk", "out"]


@pytest.mark.slow
def test_exports_to_a_mount_point_and_to_a_full_disk(tmp_path):
    script = f"""
mkdir small large; mount -t tmpfs -o size=16k none small; mount -t tmpfs none large
"$@" export {MODEL} small 2>&1 || ls -A small
"$@" export {MODEL} large && ls -A large
"""
    error, *files = with_mounts(tmp_path, script).splitlines()
    assert error == "Error: small: No space left on device."
    assert "saved_model.pb" in files and not any(name.startswith(".") for name in files)


@pytest.mark.skipif(not os.path.isdir("/dev/fd"), reason="needs /dev/fd")
def test_a_file_that_the_shell_has_opened_is_added_to(tmp_path):
    with open(tmp_path / "log", "a") as log:
        print("old", file=log, flush=True)
        with replacing_file(f"/dev/fd/{log.fileno()}") as path:
            path.write_text("new\n")
        print("last", file=log)
    assert (tmp_path / "log").read_text() == "old\nnew\nlast\n" and names(tmp_path) == ["log"]


def test_an_output_named_gz_is_packed(tmp_path):
    write_file(tmp_path / "film.srt.gz", "Grüße")
    assert gzip.decompress((tmp_path / "film.srt.gz").read_bytes()).decode() == "Grüße"
