import re

import pytest

from helpers.manual import PAGES, find_code_blocks

EXAMPLES = find_code_blocks("python")
SUMMARY = r"frames, \d+ dropped.*, [\d.]+ fps\nLatency: p50 .*\n"
# Each pattern must match the complete standard output of its example. The demo camera is live, so a busy
# machine drops frames.
EXPECTED_OUTPUTS = {
    "README-1": r"(\d+ \(480, 640\) \[[12]\.\d+(, [12]\.\d+)*\]\n){10}",
    "adapting-1": r"(True|False) 0\.\d+ 0\.\d+ runs.demo\.html\n",
    "api-1": rf"(frame \d+: salient from 1\.\d\d m\n){{30}}30 {SUMMARY}",
    "api-2": rf"((stop the robot: .*\n)*demo\S* \d+ [\d.]+ s old\n){{20}}(stop the robot: .*\n)*10 {SUMMARY}",
    "api-3": r"([1-9] regions\n){3}",
    "api-4": r"\(480, 640\) 1\.5\d*\n",
    "api-5": r"0 0\.0\n1 0\.0\n2 0\.0\n",
    "api-6": r"\[<Result of pushed frame 0, 640x480>\]\n",
    "browser-1": r"http://127\.0\.0\.1:\d+/ \{.*'inference': [\d.]+.*\}\n",
    "calibration-1": r"\[ *0\.\d+ +0\.\d+ +1\.\d+ *\]\naligned\n",
    "following-1": r"(?=(?s:.*)forward \+0\.[1-5])(forward [+-]0\.\d\d m/s, right [+-]\d+\.\d deg/s\n){11,}",
    "objects-1": r"([1-9] \(\d+, \d+, \d+, \d+\) \(\S+, \S+, [12]\.\d+\) \([1-9]\d+, 3\)\n){3,9}",
    "performance-1": r"(\{'staging': .*'inference': .*\}\n){10}(?s:.*inference.*)",
    # The highest box is 72 mm wide and 125 mm high, at x = -0.165 and y = -0.065.
    "picking-1": r"item \d of 6: open to (7[6-9]|8[0-5]) mm\nposition -0\.16\d -0\.06\d 0\.(09|10)\d\n"
    r"quaternion \S+ \S+ -?0\.00\d -?0\.00\d\n",
    "video-1": r"door-000001\.mp4\n",
    "streaming-1": r"(heat \(480, 640, 3\) \(480, 640, 4\)\n)+(panel \(480, 1920, 3\) \(480, 640, 4\)\n)+",
}


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def is_valid_link(page, path, anchor):
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in list_anchors(target))


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.long] * name.startswith("adapting"))
        for name in sorted(EXAMPLES.keys() | EXPECTED_OUTPUTS.keys())
    ],
)
def test_python_example_prints_expected_output(name, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(EXAMPLES[name], {})
    output = capsys.readouterr().out
    assert re.fullmatch(EXPECTED_OUTPUTS[name], output), output


def test_links_resolve_to_files_and_headings():
    links = [(page, *link) for page in PAGES for link in re.findall(r"]\(([^)#:]*)#?([\w-]*)\)", page.read_text())]
    assert len(links) > 50
    assert [link for link in links if not is_valid_link(*link)] == []


def test_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"](docs/{page.name})" not in PAGES[0].read_text()] == []


def test_documented_source_files_exist(root):
    paths = {path for page in PAGES for path in re.findall(r"[` ](\w+/[\w/]+\.py)`", page.read_text())}
    assert paths
    assert [path for path in paths if not (root / path).exists()] == []


@pytest.mark.integration  # it imports torch
def test_manual_lists_every_preset_and_recipe(root):
    from rgbd_saliency.models.presets import PRESETS
    from rgbd_saliency.training.recipes import RECIPES

    text = "".join((root / f"docs/{name}.md").read_text() for name in ("models", "training"))
    assert [name for name in [*PRESETS, *RECIPES] if f"`{name}`" not in text] == []


def test_equation_tables_name_existing_definitions(root):
    rows = re.findall(r"\| `(\w+)`[^|]*\| `([\w/]+\.py)` \|", (root / "docs/models.md").read_text())
    assert len(rows) > 10
    assert [name for name, path in rows if not re.search(rf"(class|def) {name}\(", (root / path).read_text())] == []
