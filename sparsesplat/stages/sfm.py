"""Photos, or a posed dataset, to undistorted views with cameras."""

from dataclasses import asdict, replace
from typing import Any

from sparsesplat.cloud import track_colours
from sparsesplat.colmap import Colmap
from sparsesplat.errors import SparsesplatError
from sparsesplat.formats.discover import RAW_SUFFIXES, Source, discover, list_photos
from sparsesplat.formats.posed import named, read_dataset
from sparsesplat.progress import listed, log
from sparsesplat.settings import MAX_PHOTOS, SfmSettings
from sparsesplat.sfm.intake import NO_LENS, companions, distinct, take_in
from sparsesplat.sfm.matching import shot_of
from sparsesplat.sfm.undistort import Undistorter
from sparsesplat.stages.chain import Job
from sparsesplat.stages.store import write_views
from sparsesplat.survey import Shot, Tracks
from sparsesplat.workspace import SPARSE


def build(job: Job, settings: SfmSettings) -> dict[str, Any]:
    source = discover(settings.source, settings.images)
    with Colmap(job.workspace.log_file("sfm")) as colmap:
        given = read_dataset(source, colmap) if source.poses else _photos(source)
        _check_count(len(given), f"{source.photo_folder} has {len(given)}")
        if settings.masks:
            masks = companions([shot.path for shot in given], list_photos(settings.masks, deep=True), "masks")
            given = [replace(shot, mask=mask) for shot, mask in zip(given, masks, strict=True)]
        shots, pictures = take_in(given, settings.downscale)
        _check_count(len(shots), f"Only {len(shots)} of the {len(given)} in {source.photo_folder} can be read")
        kept, tracks = distinct(shots, pictures), Tracks()
        _check_count(len(kept), "These are all the same picture, so there is no parallax")
        shots, by_name = [shots[n] for n in kept], {shots[n].name: pictures[n] for n in kept}
        devices = {shot.name: shot.lens.group for shot in shots}
        if not source.poses:
            from sparsesplat.sfm.reconstruct import RESHOOT, reconstruct  # slow, and posed data has no need of it

            if guessed := [shot.name for shot in shots if not shot.lens.focal_known]:
                log.info("The focal length is estimated for %s, since no EXIF tag gives it.", listed(guessed, 4))
            shots, tracks = reconstruct(colmap, shots, list(by_name.values()), settings.seed)
            if lost := sorted(set(by_name) - {shot.name for shot in shots}):
                log.warning(
                    "Could not place %s: too little of their view is shared with the rest. %s", listed(lost), RESHOOT
                )
        undistorter = Undistorter(colmap)
        views = [undistorter.view(shot, by_name.pop(shot.name)) for shot in shots]
        tracks = undistorter.tracks(tracks, shots, views) if len(tracks.points) else tracks
        colmap(
            "models.write", job.draft / SPARSE, [shot_of(view) for view in views], tracks, track_colours(tracks, views)
        )
    notes = [{"role": shot.role, "lens": asdict(replace(shot.lens, group=devices[shot.name]))} for shot in shots]
    write_views(job.draft, views, notes, tracks)
    return {
        "photos": len(given),
        "placed": len(views),
        "left_out": sorted({shot.name for shot in given} - {view.name for view in views}),
        "poses": "given" if source.poses else "estimated",
        "points": len(tracks.points),
    }


def _photos(source: Source) -> list[Shot]:
    paths = list_photos(source.photo_folder)
    raw = [path.name for path in sorted(source.photo_folder.iterdir()) if path.suffix.lower() in RAW_SUFFIXES]
    if raw and len(paths) < 2:
        raise SparsesplatError(
            f"{source.photo_folder} has camera RAW files ({listed(raw, 3)}). Export them as JPEG or TIFF."
        )
    if raw:
        log.info("Ignored the camera RAW files %s; only developed photos are used.", listed(raw, 3))
    return sorted(named([Shot("", path, NO_LENS) for path in paths]), key=lambda shot: shot.name)


def _check_count(count: int, found: str) -> None:
    if count < 2:
        raise SparsesplatError(f"At least 2 photos, from different places, are needed. {found}.")
    if count > MAX_PHOTOS:
        raise SparsesplatError(f"At most {MAX_PHOTOS} photos can be used. {found}: choose fewer.")
