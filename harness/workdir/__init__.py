"""The gate through which a workdir's files are judged, read and written."""

from harness.workdir import globs
from harness.workdir.change import FileChange
from harness.workdir.disk import MAX_BYTES, OpenFile
from harness.workdir.guarded import is_git_folder, is_guarded_name
from harness.workdir.places import Places
from harness.workdir.preview import preview
from harness.workdir.screen import Judge, PathPolicy, Screen, Verdict
from harness.workdir.search import Search
from harness.workdir.tool import FileTool

__all__ = [
    "MAX_BYTES",
    "FileChange",
    "FileTool",
    "Judge",
    "OpenFile",
    "PathPolicy",
    "Places",
    "Screen",
    "Search",
    "Verdict",
    "globs",
    "is_git_folder",
    "is_guarded_name",
    "preview",
]
