"""What an operator does on the console's page."""

from playwright.sync_api import Locator, Page, ViewportSize, expect

from harness.appliance import Appliance
from harness.console import Console

PHONE: ViewportSize = {"width": 360, "height": 740}
DESKTOP: ViewportSize = {"width": 1280, "height": 720}


def visit(page: Page, appliance: Appliance, view: str) -> None:
    page.goto(f"{Console(appliance).url}/#{view.lower()}")


def open_view(page: Page, name: str) -> None:
    page.get_by_role("navigation").get_by_role("link", name=name).click()
    expect(page.get_by_role("heading", name=name, level=1)).to_be_visible()


def card(page: Page, title: str) -> Locator:
    return page.get_by_role("region", name=title, exact=True)


def press(scope: Page | Locator, name: str) -> None:
    scope.get_by_role("button", name=name, exact=True).click()


def log_in(page: Page, password: str, user: str = "") -> None:
    page.get_by_label("User").fill(user)
    page.get_by_label("Password").fill(password)
    page.keyboard.press("Enter")


def expect_in_view(element: Locator) -> None:
    """All of it is on the screen without scrolling, and nothing covers its middle."""
    expect(element).to_be_in_viewport(ratio=0.99)
    assert element.evaluate(
        """element => {
            const { x, y, width, height } = element.getBoundingClientRect();
            return element.contains(document.elementFromPoint(x + width / 2, y + height / 2));
        }"""
    )
