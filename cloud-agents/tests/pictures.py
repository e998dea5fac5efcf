"""`make pictures`: the docs' pictures, from the autopilot at work on the live demo's Gitea.

The model is scripted, as each picture says. Everything else is the real product.
"""

import asyncio
import io
import json
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageDraw, ImageFont

from browser import open_browser
from cloud_agents.demo.live import live_demo
from cloud_agents.demo.servers import REPO_NAME

FOLDER = Path(__file__).parents[2] / "docs" / "images"
WIDTH, SCALE = 1200, 1.5
SCRIPTED = (
    "The model's replies are replayed from a script, so this shows nothing of a model's ability."
)


def call(tool, **args):
    return {"tool": tool, "args": args}


def new_function(name, code, test):
    return [
        call("write_file", path=f"shop/{name}.py", content=code),
        call("write_file", path=f"tests/test_{name}.py", content=test),
    ]


FORMAT = 'def written(cents):\n    return f"${cents // 100:,}.{cents % 100:02}"\n'
TEST_FORMAT = (
    "from shop.text import written\n\n\n"
    'def test_thousands_are_set_apart():\n    assert written(123405) == "$1,234.05"\n'
)
QUESTION = "Should a coupon be taken off before or after a percentage discount? The totals differ."
# More issues than the demo's own: a title, the Coder's replies, and where the work then stands.
ISSUES = [
    (
        "Show prices with a thousands separator",
        [
            *new_function("text", FORMAT, TEST_FORMAT),
            call("github_open_pr", title="Write prices with commas", body="Adds `written`."),
        ],
        "Waiting for approval",
    ),
    ("Let a coupon apply to the total", [call("ask", question=QUESTION)], "Waiting for an answer"),
    ("The total is slow for large baskets", [call("run_shell", command="sleep 100")], "Fixing"),
]
APPROVAL = {"findings": [], "summary": "Writes cents as dollars with commas, and tests it."}


@asynccontextmanager
async def busy_demo(folder):
    """The demo after its run, with an issue in each of the other usual states."""
    script = [
        {"when": "def written(cents)", "replies": [{"json": APPROVAL}]},
        *({"when": title, "replies": replies} for title, replies, _ in ISSUES),
        *json.loads((files("cloud_agents.demo") / "script.json").read_text()),
    ]
    (script_file := folder / "script.json").write_text(json.dumps(script))
    async with live_demo(folder, print, scripted=True, MODEL_SCRIPT=str(script_file)) as demo:
        await demo.run()
        for title, _, heading in ISSUES:
            await demo.follow(demo.repo.add_issue(title, labels=["agent"]), until=heading)
        yield demo


def save(image, name):
    # Without `kmeans`, the 256 colours tint the backgrounds.
    few_colours = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=1)
    few_colours.save(FOLDER / name, optimize=True)
    print(f"{FOLDER / name}: {(FOLDER / name).stat().st_size // 1024} KiB")


def shot(page, height):
    page.set_viewport_size({"width": WIDTH, "height": height})
    page.mouse.move(0, 0)
    return Image.open(io.BytesIO(page.screenshot(animations="disabled")))


def take(console, gitea):
    with open_browser() as browser:
        page = browser.new_page(device_scale_factor=SCALE)
        page.goto(console)
        save(shot(page, 670), "console-overview.png")
        page.goto(f"{console}/items/{REPO_NAME}/1")
        save(shot(page, 852), "console-issue.png")
        page.get_by_role("link", name="Review", exact=True).first.click()
        page.emulate_media(color_scheme="dark")
        save(shot(page, 790), "console-findings.png")
        page.emulate_media(color_scheme="light")
        page.go_back()
        page.get_by_role("link", name="Fix", exact=True).click()
        page.get_by_role("link", name="Transcript").click()
        page.locator("summary", has_text="edit_file").click()
        page.evaluate("scrollTo(0, 0)")
        save(shot(page, 1000), "console-task.png")

        save(pull_request(page, f"{gitea}/{REPO_NAME}"), "pull-request.png")


def pull_request(page, repository):
    """The status comment is on the issue, so a part of each page is shown."""
    page.set_viewport_size({"width": WIDTH, "height": 2000})
    comments = page.locator(".timeline-item.comment")

    def part(first, last, margin):
        top, end = first.bounding_box()["y"] - margin, last.bounding_box()
        height = end["y"] + end["height"] - top + 8
        clip = {"x": 0, "y": top, "width": end["x"] + end["width"] + 12, "height": height}
        return Image.open(io.BytesIO(page.screenshot(clip=clip)))

    page.goto(f"{repository}/pulls/2")
    pull = part(page.locator("h1").first, comments.first, 12)
    page.goto(f"{repository}/issues/1")
    status = comments.filter(has_text="Transcripts and details")
    width = pull.width
    parts = [strip(SCRIPTED, width), pull, strip("The status comment, on the issue", width)]
    parts.append(part(status, status, 4))
    whole, top = Image.new("RGB", (width, sum(each.height for each in parts)), "white"), 0
    for each in parts:
        whole.paste(each, (0, top))
        top += each.height
    return whole


def strip(text, width):
    image = Image.new("RGB", (width, 54), "#fff6e0")
    ImageDraw.Draw(image).text((width / 2, 27), text, "#8a4f00", ImageFont.load_default(21), "mm")
    return image


async def main():
    FOLDER.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        async with busy_demo(Path(folder)) as demo:
            await asyncio.to_thread(take, f"{demo.autopilot_url}/console", demo.gitea.url)


if __name__ == "__main__":
    asyncio.run(main())
