"""An operator at the console, in a browser."""

from playwright.sync_api import expect

expect.set_options(timeout=20_000)


def sign_in(page, gateway, token):
    page.goto(f"{gateway.url}/console")
    page.get_by_label("Admin token").fill(token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Overview")).to_be_visible()


def press(page, name, role="button"):
    """By keyboard. A page is visible before its scripts have run, so this waits for those of both pages."""
    # Firefox presses a button only in the window that has the focus.
    page.bring_to_front()
    (control := page.get_by_role(role, name=name, exact=True).first).wait_for()
    page.wait_for_load_state()
    control.press("Enter")
    page.wait_for_load_state()
