"""The browser view's page, in headless Chromium."""

import itertools
import re
import shutil
import threading
from contextlib import nullcontext
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from helpers.served import AWKWARD_NAME, RedSquare, Replay, ServedStream, create_frame
from helpers.waiting import wait_until
from rgbd_saliency.stream import Look, SaliencyError, SaliencyStream, State
from rgbd_saliency.stream.look import STYLES
from rgbd_saliency.stream.objects.overlay import get_colour
from rgbd_saliency.stream.sinks import MaskFolder
from rgbd_saliency.stream.sinks.web import routes

CHROMIUM = shutil.which("chromium")
DESKTOP, PHONE = {"width": 1440, "height": 900}, {"width": 360, "height": 740}
SQUARE = 32, 24, 96, 72

pytestmark = [pytest.mark.integration, pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[only_loopback, "--disable-gpu"])


@pytest.fixture
def page(browser):
    errors = []
    with browser.new_page(viewport=DESKTOP) as page:
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert errors == []


def test_page_shows_stream_sets_look_and_saves_snapshot(page, tiny_model_path):
    requests, console_messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: console_messages.append(message.text))
    with ServedStream(tiny_model_path, RedSquare(), token="sixteen-letters_") as served:
        page.goto(served.view.url)
        expect(page.locator(".state")).to_have_text("live")
        picture = page.locator(".picture")
        expect(picture).not_to_have_attribute("data-frame", picture.get_attribute("data-frame"))
        expect(page.locator("tbody td").nth(1)).to_have_text("1.00 m")
        expect(page.locator(".legend span").first).to_be_visible()
        expect(page.locator("#styles label")).to_have_text(list(STYLES))

        page.get_by_label("Threshold").fill("0.3")
        page.get_by_label("Opacity").fill("0.9")
        page.get_by_label("panel").check()
        page.get_by_label("Colour map").select_option("magma")
        wait_until(lambda: served.stream.look.colour_map == "magma")
        expect(picture).to_have_attribute("width", "384")
        look = served.stream.look
        assert (look.style, look.threshold, look.opacity, look.colour_map) == ("panel", 0.3, 0.9, "magma")
        left, right = page.evaluate("""() => {
            const getRectangle = (selector) => document.querySelector(selector).getBoundingClientRect();
            const [box, frame] = [getRectangle(".boxes div"), getRectangle(".frame")];
            return [box.left, box.right].map((x) => (384 * (x - frame.left)) / frame.width);
        }""")
        assert (left, right) == pytest.approx((32, 96), abs=4)

        with page.expect_download() as download:
            page.get_by_role("button", name="Snapshot").click()
        assert download.value.suggested_filename.startswith("front-0")
        assert cv2.imread(str(download.value.path())).shape == (96, 384, 3)

        served.send_request("/look?token=sixteen-letters_", '{"style": "heat"}')
        expect(page.get_by_label("heat")).to_be_checked()
        page.get_by_role("button", name="Reset").click()
        expect(page.get_by_role("button", name="Reset")).to_be_hidden()
        assert served.stream.look.opacity is None
        assert console_messages == []
        assert all(url.removeprefix("blob:").startswith(served.view.url.partition("?")[0]) for url in requests)


def test_page_fits_named_cameras_on_desktop_and_phone(page, tiny_model_path):
    names = [AWKWARD_NAME, "long" * 60]
    with ServedStream(tiny_model_path, RedSquare(names[0]), RedSquare(names[1], (72, 128))) as served:
        page.goto(served.view.url)
        expect(page.locator(".state")).to_have_text(["live", "live"])
        assert page.locator("h2").all_text_contents() == names
        assert page.locator("main img").count() == 0
        for viewport in (DESKTOP, PHONE):
            page.set_viewport_size(viewport)
            assert page.evaluate("document.documentElement.scrollWidth") == viewport["width"]
            first, second = (canvas.bounding_box() for canvas in page.locator(".picture").all())
            assert [box["width"] / box["height"] for box in (first, second)] == pytest.approx([4 / 3, 9 / 16], 0.01)
            assert (second["y"] > first["y"] + first["height"]) == (viewport is PHONE)
            for part in ("#controls", ".picture", ".snapshot"):
                expect(page.locator(part).first).to_be_in_viewport(ratio=0.99)


def test_page_marks_stalled_failed_and_delayed_cameras(page, tiny_model_path):
    camera = RedSquare()
    with ServedStream(tiny_model_path, camera, RedSquare("rear")) as served:
        page.goto(served.view.url)
        states, caption = page.locator(".state"), page.locator(".caption").first
        expect(states).to_have_text(["live", "live"])
        camera.is_streaming.clear()
        expect(caption).to_have_text("The camera has stalled.")
        expect(page.locator("tbody").first).to_be_empty()
        camera.outage = State.RECONNECTING
        expect(states).to_have_text(["reconnecting", "live"])
        camera.outage = None
        camera.is_streaming.set()
        expect(caption).to_be_hidden()
        camera.failure = SaliencyError("<b>Unplugged.</b>")
        expect(caption).to_have_text("The camera has failed. <b>Unplugged.</b>")

        page.evaluate("() => { window.requestAnimationFrame = () => {}; }")  # as in a hidden tab
        expect(page.locator(".caption").last).to_contain_text("s old")
        encoded = served.count_encoded_previews()
        served.wait_for_frames(5)
        assert served.count_encoded_previews() == encoded


def test_page_explains_disconnection_and_reconnects(page, tiny_model_path, monkeypatch):
    notice = page.locator("#notice")
    monkeypatch.setattr(routes, "MAX_VIEWERS", 0)
    with ServedStream(tiny_model_path) as served:
        page.goto(served.view.url)
        expect(notice).to_contain_text("which is the limit")
        monkeypatch.setattr(routes, "MAX_VIEWERS", 1)
        expect(notice).to_have_text("Loading the model.")
        served.start_stream(RedSquare())
        expect(page.locator(".state")).to_have_text("live")
    expect(notice).to_have_text("The stream has ended.")
    expect(page.locator(".state")).to_have_text("ended")
    expect(page.get_by_label("Threshold")).to_be_disabled()
    with ServedStream(tiny_model_path, port=served.view.port, token="sixteen-letters_"):
        expect(notice).to_contain_text("The token is missing or wrong.")
    with ServedStream(tiny_model_path, RedSquare(), port=served.view.port):
        expect(page.locator(".state")).to_have_text("live")
        expect(notice).to_be_hidden()


def test_page_lists_drops_by_cause(page, tiny_model_path):
    camera = RedSquare()
    camera.dropped, camera.overflow_count = 3, 2
    with ServedStream(tiny_model_path, camera) as served:
        page.goto(served.view.url)
        expect(page.locator(".dropped")).to_have_attribute(
            "title", re.compile("3 by the camera\n2 by the source queue")
        )


def download_snapshot(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Snapshot").click()
    return cv2.imread(str(download.value.path()), cv2.IMREAD_UNCHANGED)


def open_ended_replay(page, served, *frames):
    served.run_replay(Replay(frames), smooth=0)
    page.goto(served.view.url)
    expect(page.locator(".count")).to_contain_text(f"in frame {len(frames) - 1}")


@pytest.mark.parametrize("failure", [None, SaliencyError("<b>Truncated.</b>")])
def test_page_keeps_outcome_and_last_frame_after_server_exit(failure, page, tiny_model_path):
    page.add_init_script("window.requestAnimationFrame = () => {}")  # as in a hidden tab, it requests no more pictures
    with ServedStream(tiny_model_path) as served:
        page.goto(served.view.url)
        expect(page.locator("#notice")).to_have_text("Loading the model.")
        source = Replay([create_frame(SQUARE) for _ in range(5)], failure)
        with pytest.raises(SaliencyError) if failure else nullcontext():
            SaliencyStream(source, tiny_model_path, "cpu", sinks=[served.view]).run()
    expect(page.locator("#link")).to_have_text("reconnecting")
    expect(page.locator(".picture")).to_have_attribute("data-frame", "4")
    expect(page.locator(".summary")).to_contain_text("5 frames, 0 dropped")
    error_notice = "The stream has ended with an error: replay failed: <b>Truncated.</b>"
    expect(page.locator("#notice")).to_have_text(error_notice if failure else "The stream has ended.")
    expect(page.locator(".state")).to_have_text("failed" if failure else "ended")
    expect(page.locator(".caption")).to_have_text("The camera has failed. <b>Truncated.</b>" if failure else "")
    expect(page.locator(".boxes div")).to_have_count(0 if failure else 1)
    assert download_snapshot(page).shape[:2] == (96, 128)


def test_page_opened_after_end_shows_last_frame_in_any_look(page, tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        open_ended_replay(page, served, create_frame(), create_frame(SQUARE))
        expect(page.locator(".summary")).to_contain_text("2 frames, 0 dropped")
        expect(page.locator(".boxes span")).to_have_text("#1 1.00 m")
        for style, disabled in [("panel", ["Opacity"]), ("heat", []), ("tint", ["Colour map"])]:
            page.get_by_label(style).check()
            expect(page.locator(".picture")).to_have_attribute("width", "384" if style == "panel" else "128")
            for name in ("Threshold", "Opacity", "Colour map"):
                expect(page.get_by_label(name)).to_be_enabled(enabled=name not in disabled)
        page.get_by_label("Threshold").fill("0.99")
        expect(page.locator(".count")).to_have_text("nothing stands out in frame 1")


@pytest.mark.parametrize(
    ("fields", "reason", "cells", "explanation"),
    [
        ({"intrinsics": None}, "no_calibration", ["z 1.00 m", "no calibration"], "--calibration FILE"),
        ({"depth": None}, "no_depth_frame", ["no depth frame"], "--max-skew"),
        ({"depth": create_frame(SQUARE).rgb[..., 0].copy()}, "relative_depth", ["relative depth"], "8-bit"),
        ({"depth": np.zeros((96, 128), np.uint16)}, None, ["no depth reading on the object"], None),
    ],
)
def test_page_explains_missing_distance(fields, reason, cells, explanation, page, tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        served.run_replay(Replay([create_frame(SQUARE, **fields)]), look=Look(threshold=0.08))  # a hole lowers saliency
        page.goto(served.view.url)
        expect(page.locator("tbody td:not(:first-child, :last-child)")).to_have_text(cells)
        expect(page.locator(".no-distance")).to_have_text(re.compile(explanation or "^$"))
        assert served.get_status()["cameras"][0]["no_distance_reason"] == reason


def test_page_updates_list_and_boxes_together(page, tiny_model_path):
    lefts = enumerate(itertools.cycle(range(0, 96, 4)))
    source = Replay(create_frame((left, 24, left + 32, 72), timestamp=index / 30) for index, left in lefts)
    with ServedStream(tiny_model_path) as served:
        served.start_stream(source, paced=True, smooth=0)
        page.goto(served.view.url)
        expect(page.locator("tbody tr")).to_have_count(1)
        samples = page.evaluate("""() => new Promise((resolve) => {
            const samples = [], getText = (selector) => document.querySelector(selector)?.textContent;
            new MutationObserver(() => {
                if (!getText(".boxes span")) return;
                const frame = document.querySelector(".picture").dataset.frame;
                samples.push([frame, ...[".count", ".boxes span", "tbody td", "tbody td + td"].map(getText)]);
                if (samples.length === 20) resolve(samples);
            }).observe(document.querySelector(".boxes"), { childList: true });
        })""")
    assert len({sample[-1] for sample in samples}) > 1
    for frame, heading, label, object_id, distance in samples:
        assert (heading, label) == (f"1 in frame {frame}", f"{object_id}  {distance}")


def test_page_layout_has_no_overflow_or_overlapping_labels(page, tiny_model_path):
    boxes = [(x, y, x + 8, y + 8) for x in range(0, 128, 20) for y in (0, 16, 32, 88)]
    source = Replay(create_frame(*boxes, timestamp=index / 10) for index in itertools.count())
    source.name = "long" * 60
    find_overflow = """() => [...document.querySelectorAll("html, body *")]
        .filter((element) => element.clientWidth && element.scrollWidth > element.clientWidth + 1)
        .filter((element) => getComputedStyle(element).textOverflow !== "ellipsis")
        .map((element) => element.cloneNode().outerHTML)"""
    get_rectangles = """async () => {
        for (const _ of [1, 2]) await new Promise(requestAnimationFrame); // resize observers run after the first
        return [...document.querySelectorAll(".frame, .boxes span")].map((element) => element.getBoundingClientRect());
    }"""
    with ServedStream(tiny_model_path) as served:
        served.start_stream(source, paced=True, look=Look(opacity=0.5))
        page.goto(served.view.url)
        for width, height in [(320, 568), (568, 320), (667, 375), (844, 390), (720, 900), (1000, 600), (1440, 900)]:
            page.set_viewport_size({"width": width, "height": height})
            expect(page.locator("tbody tr")).to_have_count(len(boxes))
            frame, *labels = page.evaluate(get_rectangles)
            assert page.evaluate(find_overflow) == [], (width, height)
            for selector in ("#controls", ".picture", ".snapshot"):
                expect(page.locator(selector)).to_be_in_viewport(ratio=0.99)
            assert not has_overlap(frame, page.evaluate("controls.getBoundingClientRect()"))
            assert not any(itertools.starmap(has_overlap, itertools.combinations(labels, 2)))
            assert all(label[side] >= frame[side] - 0.1 for label in labels for side in ("left", "top"))
            assert all(label[side] <= frame[side] + 0.1 for label in labels for side in ("right", "bottom"))
        assert len(labels) == len(boxes)


def has_overlap(first, second):
    axes = ("left", "right"), ("top", "bottom")
    return all(first[start] < second[end] and second[start] < first[end] for start, end in axes)


def test_page_snapshot_has_displayed_boxes(page, tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        open_ended_replay(page, served, create_frame(SQUARE))
        page.get_by_label("cutout").check()
        wait_until(lambda: served.get_status()["look"]["style"] == "cutout")
        x0, y0, x1, y1 = served.get_status()["cameras"][0]["objects"][0]["box"]
        snapshot, box_colour = download_snapshot(page), [*get_colour(1)[::-1], 255]
        for y, x in [(48, x0), (48, x1 - 1), (y0, 64), (y1 - 1, 64), (y0 - 10, x0 + 1)]:  # four sides and the label
            assert snapshot[y, x].tolist() == box_colour
        assert (snapshot[48, 64].tolist(), snapshot[90, 2, 3]) == ([0, 0, 255, 255], 0)
        page.get_by_label("Boxes").uncheck()
        assert download_snapshot(page)[48, x0 + 1, :3].tolist() == [0, 0, 255]


@pytest.mark.parametrize("restart", ["same options", "page reloaded", "other options", "writes files"])
def test_page_restores_or_offers_look_after_restart(restart, page, tiny_model_path, tmp_path):
    with ServedStream(tiny_model_path, RedSquare()) as served:
        page.goto(served.view.url)
        page.get_by_label("heat").check()
        page.get_by_label("Threshold").fill("0.3")
        page.wait_for_function("() => Object.values(localStorage).join().includes('0.3')")
    options = {"other options": {"look": "blur"}, "writes files": {"sinks": [MaskFolder(tmp_path / "masks")]}}
    with ServedStream(tiny_model_path, port=served.view.port) as served:
        if restart == "page reloaded":
            page.reload()
        served.start_stream(RedSquare(), **options.get(restart, {}))
        if restart in options:
            expect(page.locator("#restart")).to_contain_text("without the previous look (heat, threshold 0.3")
            assert served.stream.look.threshold == 0.5
            page.get_by_role("button", name="Restore").click()
        else:
            expect(page.locator("#restart")).to_contain_text("is restored")
        wait_until(lambda: (served.stream.look.style, served.stream.look.threshold) == ("heat", 0.3))


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


def test_cross_origin_page_cannot_read_stream_or_set_look(page, tiny_model_path):
    with (
        ServedStream(tiny_model_path, RedSquare()) as served,
        ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as other_server,
    ):
        threading.Thread(target=other_server.serve_forever, args=[0.02]).start()
        served.callback(other_server.shutdown)
        page.goto(f"http://127.0.0.1:{other_server.server_port}/")
        request_all = """async (url) => {
            const tryLoading = (target) => new Promise((resolve) => {
                target.onload = target.onopen = () => resolve(true);
                target.onerror = () => resolve(false);
            });
            await fetch(url + "look", { method: "POST", mode: "no-cors", body: '{"style": "heat"}' }).catch(() => {});
            await tryLoading(document.body.appendChild(Object.assign(document.createElement("iframe"), { src: url })));
            return Promise.all([
                fetch(url + "status").then(() => true, () => false),
                tryLoading(Object.assign(new Image(), { src: url + "snapshot.png" })),
                tryLoading(new WebSocket(url.replace("http", "ws") + "live")),
            ]);
        }"""
        assert page.evaluate(request_all, served.view.url) == [False, False, False]
        assert page.frames[1].locator("#cameras").count() == 0
        assert served.stream.look.style == "tint"


def click_image(page, camera_index, x, y):
    """At fractions of the displayed image."""
    frame = page.locator(".frame").nth(camera_index)
    box = frame.bounding_box()
    frame.click(position={"x": x * box["width"], "y": y * box["height"]})


def test_page_follows_object_by_click_and_keyboard(page, tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(), RedSquare("rear"), token="sixteen-letters_") as served:
        page.goto(served.view.url)
        expect(page.locator(".state")).to_have_text(["live", "live"])
        texts, hint, tracked = page.locator(".target-text"), "Click an object to follow it.", re.compile("#1 tracked")
        click_image(page, 1, 0.5, 0.5)
        expect(texts).to_have_text([hint, tracked])
        expect(page.locator("tr.is-target")).to_have_count(1)
        click_image(page, 1, 0.9, 0.9)
        expect(texts).to_have_text([hint, hint])

        page.get_by_role("button", name="Follow next").first.press("Enter")
        expect(texts).to_have_text([tracked, hint])
        page.keyboard.press("Escape")
        expect(texts).to_have_text([hint, hint])

        page.get_by_label("panel").check()
        expect(page.locator(".camera.wide")).to_have_count(2)
        click_image(page, 0, 5 / 6, 0.5)  # the object in the third image
        expect(texts).to_have_text([tracked, hint])


def test_page_click_sends_id_from_displayed_frame(page, tiny_model_path):
    boxes = [SQUARE]
    source = Replay(create_frame(*boxes, timestamp=index / 30) for index in itertools.count())
    with ServedStream(tiny_model_path) as served:
        served.start_stream(source, paced=True, smooth=0)
        # The page receives only its first previews, and its clock stops, so it still displays them as live.
        page.add_init_script("window.requestAnimationFrame = () => {}; performance.now = () => 0;")
        page.goto(served.view.url)
        expect(page.locator(".state")).to_have_text("live")
        wait_until(lambda: served.count_encoded_previews() == 2)
        boxes.clear()
        wait_until(lambda: served.get_status()["cameras"][0]["objects"] == [])
        box = page.evaluate("document.querySelector('.frame').getBoundingClientRect()")
        with page.expect_request("**/follow*") as request:
            page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        assert request.value.post_data_json == {"target": 1}


def test_cutout_page_is_transparent_around_object_and_blank_without_frames(page, tiny_model_path):
    def take_screenshot():
        return cv2.imdecode(np.frombuffer(page.screenshot(omit_background=True), np.uint8), cv2.IMREAD_UNCHANGED)

    camera = RedSquare("rear")
    with ServedStream(tiny_model_path, RedSquare(size=(48, 64)), camera, token="sixteen-letters_") as served:
        page.set_viewport_size({"width": 256, "height": 192})
        page.goto(served.view.url.replace("?", "cutout?camera=rear&"))
        expect(page.locator("canvas[data-frame]")).to_have_attribute("width", "128")
        image = take_screenshot()
        assert image[96, 128] == pytest.approx([0, 0, 255, 255], abs=3)
        assert (image[:36, :, 3].max(), image[:, :52, 3].max()) == (0, 0)
        camera.is_streaming.clear()
        expect(page.locator("canvas[data-frame]")).to_have_count(0)
        assert take_screenshot()[..., 3].max() == 0
