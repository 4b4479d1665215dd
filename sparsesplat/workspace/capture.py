"""Whether a source holds the workspace's capture or another one, judged by the content of its pictures.

A capture is one set of photos or one video, and a source is the path that the user gives to the stage `sfm`. That
stage's record has the path in `settings["source"]`, and a digest of its content in `inputs["source"]`.
"""

from dataclasses import asdict
from pathlib import Path, PurePosixPath

from sparsesplat.files import Listing, digest, write_json
from sparsesplat.progress import list_names
from sparsesplat.workspace import CAMERAS, SOURCES, Record, Workspace
from sparsesplat.workspace.inputs import Fingerprint, is_picture


def remember_capture(workspace: Workspace, sfm: Record, sources: Listing) -> None:
    """Keep the digest of each file that `sfm` read, and a copy of its record, to compare a later source with."""
    content = {"files": [list(entry) for entry in sources], "record": asdict(sfm)}
    if sources and content != workspace.read_json(SOURCES):
        write_json(workspace.root / SOURCES, content)


def capture_record(workspace: Workspace) -> Record | None:
    """The record of `sfm`, even if the user has deleted its file to have the stage run again."""
    copy = (workspace.read_json(SOURCES) or {}).get("record")
    return workspace.record("sfm") or (Record(**copy) if copy else None)


def is_another_capture(workspace: Workspace, source: Path, found: Fingerprint) -> bool:
    """Whether the workspace holds a capture that has too few pictures in common with `source` to be the same one.

    `found` is the fingerprint of `source`. At the same path as before, the two must share half of the smaller set of
    pictures to be the same capture; at another path, half of the larger.
    """
    sfm = capture_record(workspace)
    if sfm is None or sfm.inputs["source"] == found.inputs["source"]:
        return False
    is_same_place = Path(sfm.settings["source"]).resolve() == source.resolve()
    pictures_now = _pictures(found.sources)
    if (remembered := _remembered_sources(workspace, sfm)) is not None:
        pictures_before = _pictures(remembered)
        count_before = len(pictures_before)
        common = len(pictures_before & pictures_now)
    else:  # no digests to compare, so go by names and times
        count_before = sfm.result.get("photos", 0)
        common = _count_untouched_photos(workspace, found) if is_same_place else 0
    smaller, larger = sorted([count_before, len(pictures_now)])
    return common == 0 or 2 * common < (smaller if is_same_place else larger)


def source_changes(workspace: Workspace, sfm: Record, sources: Listing) -> str:
    """Which files have been added, removed or edited since `sfm` read them; empty if that is not known."""
    remembered = _remembered_sources(workspace, sfm)
    if remembered is None:
        return ""
    before = dict(remembered)
    now = dict(sources)
    changes = {
        "added": sorted(now.keys() - before.keys()),
        "removed": sorted(before.keys() - now.keys()),
        "edited": sorted(name for name in now.keys() & before.keys() if now[name] != before[name]),
    }
    return "; ".join(f"{change}: {list_names(names, 3)}" for change, names in changes.items() if names)


def _remembered_sources(workspace: Workspace, sfm: Record) -> Listing | None:
    """The files that `sfm` read, or None if the workspace has no list of them, as those of version 0.2.0 have not."""
    files = (workspace.read_json(SOURCES) or {}).get("files", [])
    listing = [(name, file_digest) for name, file_digest in files]
    return listing if digest(listing) == sfm.inputs["source"] else None


def _pictures(listing: Listing) -> set[str]:
    """The digests of the pictures in a listing."""
    return {file_digest for name, file_digest in listing if is_picture(PurePosixPath(name))}


def _count_untouched_photos(workspace: Workspace, found: Fingerprint) -> int:
    """How many of the source's pictures are named as the workspace's photos, and have lain there since `sfm` ran."""
    entries = workspace.read_json(CAMERAS)
    if not entries:
        return 0
    sfm_time = (workspace.root / CAMERAS).stat().st_mtime
    namesakes = [path for path in found.files if is_picture(path) and path.stem in entries and path.is_file()]
    # A file's change time, unlike its modification time, is also renewed when it is copied or moved into a folder.
    return sum(path.stat().st_ctime <= sfm_time for path in namesakes)
