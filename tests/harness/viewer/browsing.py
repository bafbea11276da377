"""What the viewer's tests and its benchmark share."""

from harness.server import ALL_SESSIONS, Access, create_app

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


def app_for(h, **access):
    def auth(request):
        is_known = request.headers.get("authorization") == "Bearer sesame"
        return Access(ALL_SESSIONS, **{"approve": True, **access}) if is_known else None

    return create_app(h, auth=auth)


async def visit(page, http, thread="t"):
    await page.goto(f"{http.base_url}/#token=sesame&thread={thread}")


async def two_polls(page):
    """By the second request, the page has drawn an answer that it asked for after this call."""
    for _ in range(2):
        await page.wait_for_event("request", lambda request: "/sessions?" in request.url)


async def top_of(locator):
    return round((await locator.bounding_box())["y"])
