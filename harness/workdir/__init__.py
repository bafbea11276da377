"""Where a session's files are, and the gate through which they are judged, read and written."""

from harness.workdir import globs
from harness.workdir.backend import Backend, Remote
from harness.workdir.change import FileChange
from harness.workdir.checkpoints.entries import has_checkpoints
from harness.workdir.checkpoints.storage import CheckpointError
from harness.workdir.command import Command, Exit, OnOutput, ShouldStop
from harness.workdir.disk import Disk
from harness.workdir.far import workspace_at
from harness.workdir.guarded import is_git_folder, is_guarded_name
from harness.workdir.own_files import write_whole
from harness.workdir.places import Places
from harness.workdir.preview import preview
from harness.workdir.private import is_private_folder, private_folder
from harness.workdir.questions import is_only_about_changing, is_routine
from harness.workdir.reach import Outside, Reach
from harness.workdir.running import capture, execute
from harness.workdir.screen import Judge, PathPolicy, Screen, Verdict
from harness.workdir.search import Search
from harness.workdir.site import Backends, Site, UnlessRemote, remote_root, with_checkpoints
from harness.workdir.tool import FileTool
from harness.workdir.users_state import (
    make_record_folders,
    users_allowed_folder,
    users_history_file,
    users_state_folder,
    users_tokens_folder,
    users_trust_file,
)
from harness.workdir.workspace import MAX_BYTES, OpenFile, Unreachable, Workspace

__all__ = [
    "MAX_BYTES",
    "Backend",
    "Backends",
    "CheckpointError",
    "Command",
    "Disk",
    "Exit",
    "FileChange",
    "FileTool",
    "Judge",
    "OnOutput",
    "OpenFile",
    "Outside",
    "PathPolicy",
    "Places",
    "Reach",
    "Remote",
    "Screen",
    "Search",
    "ShouldStop",
    "Site",
    "UnlessRemote",
    "Unreachable",
    "Verdict",
    "Workspace",
    "capture",
    "execute",
    "globs",
    "has_checkpoints",
    "is_git_folder",
    "is_guarded_name",
    "is_only_about_changing",
    "is_private_folder",
    "is_routine",
    "make_record_folders",
    "preview",
    "private_folder",
    "remote_root",
    "users_allowed_folder",
    "users_history_file",
    "users_state_folder",
    "users_tokens_folder",
    "users_trust_file",
    "with_checkpoints",
    "workspace_at",
    "write_whole",
]
