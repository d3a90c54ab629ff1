"""The console in a real browser."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.project import manifest
from tests.support.servers import finish, shell, verdict

MARKUP = '<img src=x onerror="window.hit=1"><script>window.hit=1</script><b id="planted">'
expect.set_options(timeout=60_000)


@pytest.fixture
def page(served, browser):
    with browser.new_context(base_url=served.url) as context:
        page, problems, places = context.new_page(), [], set()
        page.on("pageerror", problems.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        page.on("request", lambda request: places.add(request.url.split("/")[2]))
        page.places = places
        yield page
        assert problems == []


def sign_in(page, served):
    page.goto(served.link)
    expect(page.get_by_role("heading", name="Runs")).to_be_visible()


def test_follow_a_live_run_approve_a_call_and_download_an_output(page, served, project):
    project.model.script(
        shell("cat note | tee out.html"),
        shell("sudo ls"),
        shell("sh -c 'tac note' # \u202e"),
        finish(MARKUP),
        finish(MARKUP),
        review=[verdict(False, MARKUP), verdict(True)],
    )
    sign_in(page, served)
    assert "token" not in page.url
    expect(page.get_by_text("No Runs yet")).to_be_visible()
    served.submit(
        task=MARKUP,
        policy="asks",
        inputs=[{"content": MARKUP, "to": "note"}],
        outputs=["out.html"],
        checks=[{"file": "out.html"}],
    )
    page.get_by_role("link", name="job").click()
    expect(page.locator(".ask .action")).to_have_text("sh -c 'tac note' # \\u202e")
    page.evaluate("window.stayed = true")
    (first := page.locator(".row", has_text="cat note")).locator("summary").click()
    expect(first.locator(".output")).to_have_text(MARKUP)
    expect(first.locator(".tree")).to_contain_text("tee out.html")
    expect(page.locator(".row", has_text="sudo ls").locator("summary")).to_contain_text("refused")
    page.get_by_label("Comment").fill("fine by me")
    page.get_by_role("button", name="Approve").click()
    expect(page.locator("h1")).to_contain_text("Succeeded")
    expect(page.locator("#verification")).to_contain_text(MARKUP)
    expect(page.locator("#report pre")).to_have_text(MARKUP)
    expect(first.locator(".output")).to_be_visible()
    expect(page.locator(".ask")).to_have_count(0)
    assert project.outcome().events("ApprovalAnswered")[0].comment == "fine by me"
    with page.expect_download() as download:
        page.get_by_role("link", name="outputs/out.html").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("out.html", MARKUP)
    assert page.evaluate("[window.stayed, window.hit, document.getElementById('planted')]") == [True, None, None]
    assert page.locator(".fall rect.tool").count() >= 2
    assert page.places == {f"127.0.0.1:{served.port}"}


def test_the_inbox_comparing_costs_and_cancelling(page, served, project):
    project.model.script(
        shell("date +%T.%N"), shell("echo one"), finish(), shell("date +%T.%N"), shell("echo two"), finish()
    )
    for name, steps in (("monday", 10), ("tuesday", 11)):
        served.ended(served.submit(name=name, task="Go.", limits={"steps": steps}))
    sign_in(page, served)
    for name in ("monday", "tuesday"):
        page.get_by_label(f"Compare {name}").check()
    page.get_by_role("button", name="Compare").click()
    expect(page.locator(".lead")).to_contain_text("They part at step 2.")
    expect(page.locator(".differs", has_text="limits.steps")).to_have_text(re.compile(r"10\s*11"))
    page.get_by_role("link", name="Costs").click()
    expect(page.locator(".gauges > div").first).to_contain_text("$0.0008")
    expect(page.locator(".chart rect")).to_have_count(1)

    page.get_by_role("link", name="Approvals").click()
    served.submit(name="asker", script=["echo a | tac", "sleep 600"], policy="asks")
    expect(page.locator("nav .count")).to_have_text("1")
    page.get_by_role("button", name="Reject").click()
    expect(page.get_by_text("No call is waiting")).to_be_visible()
    page.goto("/?phase=Running")
    expect(page.locator("#list strong")).to_have_text(["asker"])
    page.get_by_role("link", name="asker").click()
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel Run").click()
    expect(page.locator("h1")).to_contain_text("Cancelled")
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.get_by_label("Switch between light and dark").click()
    page.reload()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_signing_in_and_out(page, served):
    page.goto("/costs?days=7")
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Sign in").click()
    expect(page.get_by_text("That token is wrong")).to_be_visible()
    page.get_by_label("Token").fill(f" {served.token} ")
    page.get_by_role("button", name="Sign in").click()
    expect(page).to_have_url("/costs?days=7")
    [cookie] = page.context.cookies()
    assert (cookie["httpOnly"], served.token in cookie["value"]) == (True, False)
    page.goto("/runs/absent")
    expect(page.get_by_text("no Run is named 'absent'")).to_be_visible()
    page.goto("/")
    page.get_by_role("button", name="Sign out").click()
    page.goto("/")
    expect(page.get_by_label("Token")).to_be_visible()
    assert served.post("/login", data={"token": served.token, "next": "//127.0.0.1:1/"}).headers["Location"] == "/"


def test_the_page_of_another_site_cannot_drive_it(page, served, web):
    """On another port of the same host, where the browser does send the cookie."""
    served.when(run := served.submit(script=["echo a | tac"], policy="asks"), approvalsPending=[1])
    sign_in(page, served)
    html = f'<form method="post" action="{served.url}/v1/runs/{run}/cancel"><button>Go</button></form><a href="{served.url}/runs/{run}">Link</a>'
    web.respond = lambda request: request.reply(html, Content_Type="text/html")
    page.goto(web.url)
    for path, body in (
        (f"runs/{run}/approvals/1", {"approved": True}),
        ("runs", manifest("Run", "planted", script=["true"])),
    ):
        request = "([url, body]) => fetch(url, {method: 'POST', mode: 'no-cors', credentials: 'include', body: JSON.stringify(body)}).catch(() => 0)"
        page.evaluate(request, [f"{served.url}/v1/{path}", body])
    page.get_by_role("button").click()
    expect(page.get_by_text("other sites")).to_be_visible()
    assert [item["status"]["phase"] for item in served.get("/v1/runs").json()["items"]] == ["AwaitingApproval"]
    page.goto(web.url)
    page.get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("Needs approval")
