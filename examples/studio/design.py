"""The studio's memory, its tools, and the gate that judges a poster."""

from html import escape
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from durable import RunContext
from harness import ToolContext, ToolError, tool
from harness.gates import Failure
from harness.memory import Memory

Colour = Annotated[str, Field(pattern=r"^#[0-9a-f]{6}$")]
WIDTH, MARGIN = 600, 40
SHAPES = {
    "sun": "M10 80a70 70 0 1 0 140 0a70 70 0 1 0-140 0",
    "moon": "M100 12a70 70 0 1 0 48 100a60 60 0 0 1-48-100",
    "wave": "M0 70q40-50 80 0t80 0v40q-40 50-80 0t-80 0z",
}


class Palette(BaseModel):
    background: Colour = "#ffffff"
    ink: Colour = "#000000"
    accent: Colour = "#808080"


class Asset(BaseModel):
    shape: str
    colour: Colour


class Board(BaseModel):
    """The brief, the palette, and the assets drawn so far."""

    brief: str = ""
    palette: Palette = Palette()
    assets: dict[str, Asset] = Field({}, frozen=True)  # Only draw_motif adds one, so no id is made up.


class Poster(BaseModel):
    headline: str
    size: int
    assets: list[str]
    palette: Palette


memory = Memory(Board)


@tool(idempotent=True)
async def draw_motif(ctx: ToolContext, shape: Literal["sun", "moon", "wave"]) -> str:
    """Draw a motif in the palette's accent colour, and get its asset id."""
    board = memory.get(ctx.run.log)
    id = f"{shape}-{board.palette.accent[1:]}"
    board.assets[id] = Asset(shape=shape, colour=board.palette.accent)
    (ctx.workdir / f"{id}.svg").write_text(svg(160, 160, motif(board.assets[id], 0, 0)), "utf-8")
    memory.set(ctx.run, board)
    return id


@tool(idempotent=True)
async def compose(
    ctx: ToolContext,
    headline: str,
    size: Annotated[int, Field(ge=12)],
    assets: Annotated[list[str], Field(min_length=1, max_length=3)],
) -> str:
    """Lay out poster.svg in the current palette, with the headline at this type size above the assets."""
    board = memory.get(ctx.run.root.log)  # The designer's memory, not the composer's own.
    if unknown := set(assets) - set(board.assets):
        raise ToolError(f"There is no asset {min(unknown)}. There are: {', '.join(board.assets) or 'none'}.")
    left = (WIDTH - 160 * len(assets)) // 2
    body = (
        f'<rect width="100%" height="100%" fill="{board.palette.background}"/>'
        f'<text x="50%" y="220" text-anchor="middle" font-family="sans-serif" font-size="{size}" '
        f'fill="{board.palette.ink}">{escape(headline)}</text>'
    ) + "".join(motif(board.assets[id], left + 160 * n, 400) for n, id in enumerate(assets))
    (ctx.workdir / "poster.svg").write_text(svg(WIDTH, 800, body), "utf-8")
    poster = Poster(headline=headline, size=size, assets=assets, palette=board.palette)
    (ctx.workdir / "poster.json").write_text(poster.model_dump_json(), "utf-8")
    return "Composed poster.svg."


def verify(run: RunContext):
    """The poster follows the current palette, and can be read."""
    if not (path := run.workdir / "poster.json").exists():
        yield Failure("missing", "poster", "have the composer lay it out")
        return
    board, poster = memory.get(run.log), Poster.model_validate_json(path.read_bytes())
    if poster.palette != board.palette:
        yield Failure("stale", "poster", "compose it again: the palette has changed")
    for id in poster.assets:
        if id not in board.assets or board.assets[id].colour != board.palette.accent:
            yield Failure("off-palette", id, "draw it again in the current accent", follows=("stale:poster",))
    dark, light = sorted(map(luminance, (board.palette.ink, board.palette.background)))
    if (ratio := (light + 0.05) / (dark + 0.05)) < 4.5:
        yield Failure("low-contrast", "palette", f"change the ink: its contrast is {ratio:.1f}, and 4.5 is needed")
    if poster.size > (most := int((WIDTH - 2 * MARGIN) / (0.7 * max(len(poster.headline), 1)))):
        yield Failure("overflow", "headline", f"set it at size {most} or less")


def luminance(colour: str) -> float:
    """Relative luminance, as WCAG 2 defines it."""
    channels = (value / 255 for value in bytes.fromhex(colour[1:]))
    red, green, blue = (c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue


def motif(asset: Asset, x: int, y: int) -> str:
    return f'<path transform="translate({x} {y})" fill="{asset.colour}" d="{SHAPES[asset.shape]}"/>'


def svg(width: int, height: int, body: str) -> str:
    return f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}">{body}</svg>\n'
