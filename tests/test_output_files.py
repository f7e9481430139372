"""Atomic writes, and output directories that replace only a command's own files."""

import os
import signal
import subprocess
import sys

import pytest

from updatenet import UpdateNetError
from updatenet.support.files import read_json, write_json, write_text
from updatenet.support.outputs import replace_output_directory


def write_outputs(directory, files, command="score"):
    with replace_output_directory(directory, command=command) as staging:
        for name, text in files.items():
            write_text(staging / name, text)


def read_files(directory, pattern="[!.]*"):
    paths = (path for path in directory.rglob(pattern) if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in paths}


def test_only_unmodified_earlier_outputs_are_replaced_or_removed(tmp_path):
    write_outputs(tmp_path, {"a": "1", "obsolete/b": "1", "edited": "1"})
    write_text(tmp_path / "edited", "user")
    write_text(tmp_path / "notes", "user")
    write_outputs(tmp_path, {"a": "2", "new/c": "2"})
    assert read_files(tmp_path) == {"a": "2", "new/c": "2", "edited": "user", "notes": "user"}
    assert not (tmp_path / "obsolete").exists()


@pytest.mark.parametrize("name", ["notes", "notes/child", "edited", "report", "link", "directory"])
def test_a_conflict_changes_nothing(tmp_path, name):
    write_outputs(tmp_path, {"a": "1", "edited": "1", "obsolete": "1"})
    write_outputs(tmp_path, {"report": "1"}, command="report")
    write_text(tmp_path / "edited", "user")
    write_text(tmp_path / "notes", "user")
    (tmp_path / "link").symlink_to("missing")
    (tmp_path / "directory").mkdir()
    expected = read_files(tmp_path, "*")
    with pytest.raises(UpdateNetError, match=f"would overwrite {name},"):
        write_outputs(tmp_path, {"a": "2", name: "2"})
    assert read_files(tmp_path, "*") == expected


def test_the_output_directory_must_not_be_a_file(tmp_path):
    write_text(tmp_path / "notes", "user")
    with pytest.raises(UpdateNetError, match="notes: not a directory"):
        write_outputs(tmp_path / "notes/output", {"a": "1"})


def test_a_failed_run_leaves_no_directory(tmp_path):
    with pytest.raises(KeyError), replace_output_directory(tmp_path / "output", "score") as staging:
        write_text(staging / "a", "1")
        raise KeyError
    assert list(tmp_path.iterdir()) == []


KILLED_RUN = """
import os, signal, sys
from pathlib import Path
from updatenet.support.outputs import replace_output_directory

def kill_before_move(event, arguments):
    if event == "os.rename" and Path(arguments[1]).name == "b":
        os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(kill_before_move)
with replace_output_directory(Path(sys.argv[1]), "score") as staging:
    for name in "ab":
        (staging / name).write_text("2")
"""


def test_a_run_succeeds_after_a_kill_between_two_moves(tmp_path):
    write_outputs(tmp_path, {"a": "1", "b": "1"})
    process = subprocess.run([sys.executable, "-c", KILLED_RUN, tmp_path])
    assert process.returncode == -signal.SIGKILL
    assert [(tmp_path / name).read_text() for name in "ab"] == ["2", "1"]
    write_outputs(tmp_path, {"a": "3", "b": "3"})
    assert read_files(tmp_path) == {"a": "3", "b": "3"}


def test_a_symlink_is_written_through(tmp_path):
    (tmp_path / "link").symlink_to("target")
    for text in ("1", "2"):
        write_text(tmp_path / "link", text)
        assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == text


def test_a_fifo_is_written_to(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_text(fifo, "text")
        assert reader.read() == "text" and fifo.is_fifo()


def test_a_descriptor_opened_for_appending_keeps_its_content(tmp_path):
    write_text(tmp_path / "log", "1")
    with (tmp_path / "log").open("a") as log:
        (tmp_path / "stdout").symlink_to(f"/dev/fd/{log.fileno()}")
        write_text(tmp_path / "stdout", "2")
        log.write("3")
    assert (tmp_path / "log").read_text() == "123"


def test_json_restores_a_non_utf8_file_name(tmp_path):
    write_json(tmp_path / "a.json", name := os.fsdecode(b"caf\xe9"))
    assert read_json(tmp_path / "a.json") == name
