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
    image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE).save(
        FOLDER / name, optimize=True
    )
    print(f"{FOLDER / name}: {(FOLDER / name).stat().st_size // 1024} KiB")


def shot(page, height):
    page.set_viewport_size({"width": WIDTH, "height": height})
    page.mouse.move(0, 0)
    return Image.open(io.BytesIO(page.screenshot(animations="disabled")))


def take(console, gitea):
    with open_browser() as browser:
        page = browser.new_page(device_scale_factor=SCALE)
        page.goto(console)
        save(shot(page, 760), "console-overview.png")
        page.goto(f"{console}/items/{REPO_NAME}/1")
        save(shot(page, 860), "console-issue.png")
        page.get_by_role("link", name="Review", exact=True).first.click()
        save(shot(page, 800), "console-findings.png")
        page.go_back()
        page.get_by_role("link", name="Fix", exact=True).click()
        page.get_by_role("link", name="Transcript").click()
        page.locator("summary", has_text="edit_file").click()
        page.evaluate("scrollTo(0, 0)")
        save(shot(page, 1000), "console-task.png")

        # The status comment of the Coder's pull request is on its issue, so both are shown.
        pages = []
        for path, height in (("pulls/5", 760), ("issues/4", 760)):
            page.goto(f"{gitea}/{REPO_NAME}/{path}")
            pages.append(shot(page, height))
        save(stacked(pages), "pull-request.png")


def stacked(images):
    """Below a line that says what the console's banner says."""
    top = 54
    whole = Image.new("RGB", (images[0].width, top + sum(i.height for i in images)), "#fff6e0")
    font = ImageFont.load_default(21)
    ImageDraw.Draw(whole).text((whole.width / 2, top / 2), SCRIPTED, "#8a4f00", font, "mm")
    for image in images:
        whole.paste(image, (0, top))
        top += image.height
    return whole


async def main():
    FOLDER.mkdir(exist_ok=True)
    with TemporaryDirectory() as folder:
        async with busy_demo(Path(folder)) as demo:
            await asyncio.to_thread(take, f"{demo.autopilot_url}/console", demo.gitea.url)


if __name__ == "__main__":
    asyncio.run(main())
