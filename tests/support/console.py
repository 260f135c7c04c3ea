"""What the console's tests share."""

from playwright.async_api import expect

from skillyard import Context, skill

KEY = "a-key-that-is-long-enough"
BIG = 2**64 + 1
MARKUP = "<img src=x onerror=alert(1)><b id=injected>'\"&amp;"


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def has_status(page, status):
    await expect(page.locator(".task-bar .badge").first).to_have_text(status)


def recording(name, parameters=None, **options):
    ran = []
    declare = skill(name=name, description="Record.", parameters=parameters or {"type": "object"}, **options)
    return declare(lambda **arguments: ran.append(arguments)), ran


def asking(title, **question):
    @skill(idempotent=True)
    async def enquire(ctx: Context) -> object:
        """Ask."""
        return await ctx.ask(title, **question)

    return enquire


async def last_result(client, task_id):
    await client.until_status(task_id, "completed")
    return (await client.events(task_id, "call.finished"))[-1]["data"]


async def lose_one_reply(page, pattern):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(pattern, lose, times=1)


async def go(page, view):
    """As a person does, by the page's own links."""
    await page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()
    await expect(page.locator("h1")).to_contain_text(view)


async def sign_in(page, key):
    await page.get_by_label("API key").fill(key)
    await page.keyboard.press("Enter")


async def tab_to(control, keys=""):
    """Press Tab until the control shows the focus, and type there."""
    await expect(control).to_be_visible()
    for _ in range(30):
        if await control.evaluate("control => control.matches(':focus-visible')"):
            await expect(control).to_be_in_viewport()
            return await control.page.keyboard.type(keys)
        await control.page.keyboard.press("Tab")
    raise AssertionError(f"Tab does not reach {control}.")


async def fits_the_screen(page):
    return await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
