"""Whether a source holds the workspace's capture or another one, judged by the content of its pictures."""

from pathlib import Path, PurePosixPath

from sparsesplat.files import Listing, digest, write_json
from sparsesplat.formats.discover import VIDEO_SUFFIXES
from sparsesplat.formats.listing import PHOTO_SUFFIXES
from sparsesplat.progress import listed
from sparsesplat.workspace import CAMERAS, SOURCES, Record, Workspace
from sparsesplat.workspace.inputs import Fingerprint


def remember_sources(workspace: Workspace, sources: Listing) -> None:
    """Keep the digest of each file that `sfm` read, to compare a later source with."""
    if sources and sources != _remembered(workspace):
        write_json(workspace.root / SOURCES, {"files": sources})


def _remembered(workspace: Workspace) -> Listing:
    content = workspace.read_json(SOURCES) or {}
    return [(name, content_digest) for name, content_digest in content.get("files", [])]


def _sources_read(workspace: Workspace, sfm: Record, now: Listing) -> Listing:
    """The files that `sfm` read, or nothing if that cannot be known.

    A workspace may lack their list. If photos have only been added, it follows from the names of those it has.
    """
    names = {*(workspace.read_json(CAMERAS) or {}), *sfm.result.get("left_out", [])}
    known = [entry for entry in now if not _is_picture(entry[0]) or PurePosixPath(entry[0]).stem in names]
    for listing in (_remembered(workspace), known):
        if digest(listing) == sfm.inputs["source"]:
            return listing
    return []


def _is_picture(name: str) -> bool:
    return PurePosixPath(name).suffix.lower() in PHOTO_SUFFIXES | VIDEO_SUFFIXES


def is_another_capture(workspace: Workspace, source: Path, found: Fingerprint) -> bool:
    """Whether the workspace holds a capture that shares too few pictures with `source` to be the same one.

    In the same place, half of the smaller set is enough. From another place, it takes half of the larger.
    """
    sfm = workspace.record("sfm")
    if sfm is None or sfm.inputs["source"] == found.inputs["source"]:
        return False
    before = {content for name, content in _sources_read(workspace, sfm, found.sources) if _is_picture(name)}
    now = {content for name, content in found.sources if _is_picture(name)}
    is_same_place = Path(sfm.settings["source"]).resolve() == source.resolve()
    compared = min(len(before), len(now)) if is_same_place else max(len(before), len(now))
    shared = len(before & now)
    return shared == 0 or 2 * shared < compared


def source_changes(workspace: Workspace, sfm: Record, sources: Listing) -> str:
    """Which files have been added, removed or edited since `sfm` read them; empty if that cannot be known."""
    before = dict(_sources_read(workspace, sfm, sources))
    now = dict(sources)
    if not before:
        return ""
    changes = {
        "added": sorted(now.keys() - before.keys()),
        "removed": sorted(before.keys() - now.keys()),
        "edited": sorted(name for name in now.keys() & before.keys() if now[name] != before[name]),
    }
    return "; ".join(f"{change}: {listed(names, 3)}" for change, names in changes.items() if names)
