"""The exported page and the viewer, in headless Chromium on loopback."""

import io
import json
import shutil
import socket
import time
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest
import trimesh
import viser
from conftest import opened
from PIL import Image
from playwright.sync_api import expect, sync_playwright
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from sparsesplat import api
from sparsesplat.quality.scores import psnr
from sparsesplat.viewer.server import PrivateServer
from sparsesplat.viewer.viewer import Viewer
from sparsesplat.workspace import Workspace

NAME = "<img src=x onerror=document.title=1>"
FLAGS = "--enable-unsafe-swiftshader --use-angle=swiftshader --disable-quic --disable-background-networking"
pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")


@pytest.fixture
def page():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS.split())
        page, problems = browser.new_page(viewport={"width": 240, "height": 180}, has_touch=True), []
        page.on("pageerror", lambda error: problems.append(error))
        page.route(
            lambda url: not url.startswith(("file:", "blob:", "data:", "http://127.0.0.1")),
            lambda route: (problems.append(route.request.url), route.abort()),
        )
        yield page
        browser.close()
    assert not problems


def screenshot(page):
    return np.asarray(Image.open(io.BytesIO(page.screenshot())).convert("RGB")) / 255


def forward(page):
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
    return np.array(json.loads(page.locator("canvas").get_attribute("data-forward")))


def test_the_page_opens_at_a_training_camera_and_touch_keeps_near_the_photos(page, trained, views, tmp_path):
    api.export(workspace=trained, output=tmp_path / "a.html")
    assert str(trained.parent) not in (tmp_path / "a.html").read_text()
    page.goto((tmp_path / "a.html").as_uri())
    assert forward(page) == pytest.approx(views[2].camera.rotation[2])
    assert psnr(screenshot(page)[:110], views[2].pixels[:110] / 255) > 32
    touch = page.context.new_cdp_session(page)
    for kind, x in [("touchStart", 10), *(("touchMove", x) for x in range(30, 240, 20))]:
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": 90}]})
    assert 15 < np.degrees(np.arccos(forward(page) @ views[2].camera.rotation[2])) < 16 + 12  # the photos reach 16
    assert forward(page)[0] > 0  # the scene follows the finger


def test_a_name_stays_text_in_the_page(page, trained, tmp_path):
    api.export(workspace=trained, output=tmp_path / f"{NAME}.ply", gaussians=500)
    api.export(tmp_path / f"{NAME}.ply", output=tmp_path / "a.html")
    page.goto((tmp_path / "a.html").as_uri())
    assert page.locator("b").inner_text() == page.title() == f"{NAME}.ply"


def test_the_viewer_is_on_loopback_on_a_free_port_and_shows_names_as_text(page, trained, views):
    with socket.create_server(("127.0.0.1", 0)) as taken, opened(trained) as scene:
        viewer = Viewer(replace(scene, title=NAME), port := taken.getsockname()[1])
        try:
            assert viewer.url.startswith("http://127.0.0.1:") and viewer.url != f"http://127.0.0.1:{port}"
            page.set_viewport_size({"width": 640, "height": 360})
            page.goto(viewer.url)
            expect(page.locator("textarea").first).to_have_value(NAME, timeout=60_000)
            floor = views[2].pixels[150:, 60:180].mean((0, 1)) / 255
            assert any(
                np.abs(screenshot(page)[310:, 200:300].mean((0, 1)) - floor).max() < 0.12 or time.sleep(1)
                for _ in range(30)
            )
        finally:
            viewer.stop()


def test_the_viewer_shows_a_meshs_colours_as_they_are(page, trained, monkeypatch):
    colour = [200, 120, 60]
    room = trimesh.creation.box([9, 9, 9])
    room.invert()
    room.visual.vertex_colors = colour
    monkeypatch.setattr("sparsesplat.viewer.layers.scene_surface", lambda *_: room)
    with opened(trained) as scene:
        viewer = Viewer(scene, 8080)
        try:
            viewer._boxes["Splat"].value = False
            viewer._boxes["Mesh"].value = True
            page.set_viewport_size({"width": 640, "height": 360})
            page.goto(viewer.url)
            for _ in range(60):
                shown = 255 * np.median(screenshot(page)[310:, 200:300], axis=(0, 1))
                if shown == pytest.approx(colour, abs=3):  # the page fades in
                    break
                time.sleep(0.5)
            assert shown == pytest.approx(colour, abs=3)
        finally:
            viewer.stop()


def test_the_viewer_follows_training_and_makes_every_layer(workspace):
    viewer = Viewer(Workspace(workspace), 8080)
    try:
        with Workspace(workspace).writing():
            (workspace / "models" / "next").mkdir()
            shutil.copyfile(next(workspace.glob("models/*/model.npz")), workspace / "draft")
            (workspace / "draft").rename(workspace / "models" / "next" / "live.npz")
            assert any("still training" in viewer._status.value or time.sleep(0.2) for _ in range(100))
        # The snapshot is now abandoned, as a killed training leaves it.
        assert any(viewer._status.value == viewer._scene.title or time.sleep(0.2) for _ in range(100))
        assert viewer._shown["file"][0].name == "model.npz"
        viewer._boxes["Points"].value = viewer._boxes["Mesh"].value = True
        layers = [f"/{name}/all" for name in ("Splat", "Points", "Mesh")]
        assert any(all(map(viewer._server.scene.get_handle_by_name, layers)) or time.sleep(0.2) for _ in range(600))
    finally:
        viewer.stop()


@pytest.mark.parametrize(
    ("host", "origin", "is_shown"),
    [
        ("127.0.0.1:1", "http://127.0.0.1:1", True),
        ("localhost:9000", "http://localhost:9000", True),  # through ssh -L
        ("127.0.0.1:1", "https://site.invalid", False),
        ("127.0.0.1:1", "http://127.0.0.1:2", False),
        ("127.0.0.1:1", "null", False),
        ("site.invalid:1", "http://site.invalid:1", False),  # a name that was pointed at loopback
    ],
)
def test_only_the_viewers_own_page_gets_the_scene(monkeypatch, host, origin, is_shown):
    monkeypatch.setattr("viser._viser.ViserTunnel", lambda *_: pytest.fail("a tunnel was opened"))
    server = PrivateServer(0, "test")
    try:
        line = socket.create_connection(("127.0.0.1", server.get_port()))  # `host` is only ever a header
        client = connect(f"ws://{host}", sock=line, origin=origin, subprotocols=[f"viser-v{viser.__version__}"])
        with client, nullcontext() if is_shown else pytest.raises(ConnectionClosedError, match="1008"):
            assert client.recv(10)
        assert server.request_share_url() is None
    finally:
        server.stop()
