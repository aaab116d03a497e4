"""The dashboard in a real browser."""

import asyncio
import re

import pytest
import yaml
from aiohttp import ClientTimeout, web
from playwright.async_api import expect

from tests.admin.desk import QUICK, TRIALS, ask, encoded, get, go_round, with_routes, work
from tests.dashboard.browser import FIREFOX
from tests.harness import ADMIN_TOKEN, PATIENCE, Answer, Proxy
from tests.outputs.outputs import CHAT, CHAT_ANSWER, PRICES
from tests.review.reviewer import archive, opinion, reviewing

pytestmark = pytest.mark.asyncio(loop_scope="module")
expect.set_options(timeout=PATIENCE * 1000)

MARKUP = "<img src=x onerror=alert(1)></script><b>&amp;"
LOSE_ONE_ANSWER = """() => {
  const send = window.fetch;
  window.fetch = async (url, options) => {
    const answer = await send(url, options);
    if (options.method !== "POST") return answer;
    window.fetch = send;
    throw new TypeError("The connection was reset.");
  };
}"""


async def go(page, url):
    """Playwright cannot tell that a stock Firefox has moved within a page."""
    is_within = page.url.partition("#")[0] == url.partition("#")[0]
    await (page.evaluate("url => location.assign(url)", url) if is_within else page.goto(url))


async def visit(page, proxy, run=None):
    await go(page, f"{proxy.admin_url}/#{f'/runs/{encoded(run)}?' if run else ''}token={ADMIN_TOKEN}")
    await expect(page.locator("main h1")).to_have_text(run or "Overview")


def names(page):
    return page.locator("#runs strong")


def state(page):
    return page.locator(".run-head .badge")


async def test_a_link_from_an_alert_leads_through_sign_in_to_its_run(page, rig):
    proxy = await rig.start()
    await work(proxy, run=encoded("a/b c?"))
    await go(page, f"{proxy.admin_url}/#/runs/{encoded('a/b c?')}")
    await expect(page.get_by_label("Admin token")).to_be_focused()
    await page.keyboard.type("wr\u4e16ng\n")
    await expect(page.locator("#sign-in-error")).to_contain_text("refused that token")
    await page.keyboard.type(f"{ADMIN_TOKEN}\n")
    await expect(page.locator("main h1")).to_have_text("a/b c?")
    await page.reload()
    await page.get_by_role("button", name="Sign out").click()
    assert "a/b c?" not in await page.content()
    await page.reload()
    await expect(page.get_by_label("Admin token")).to_be_visible()


async def test_a_loop_turns_red_as_it_happens_and_focus_stays_put(page, rig):
    proxy = await rig.start()
    await proxy.call("/ticket", Answer({"subject": "charged twice"}))
    await visit(page, proxy, "job")
    assert ADMIN_TOKEN not in page.url
    await expect(page.locator(".node")).to_have_count(1)
    await expect(page.locator(".looping")).to_have_count(0)
    await page.locator("#runs a").focus()
    await work(proxy, run="newer")
    await go_round(proxy)
    await expect(state(page)).to_have_text("Stopped")
    await expect(names(page)).to_have_text(["newer", "job"])
    await expect(page.locator("#runs a").last).to_be_focused()
    await expect(page.locator(".node.looping .name")).to_have_text(["api GET /invoices", "api GET /policy"])
    await expect(page.locator(".node.looping rect").first).to_have_css("stroke", "rgb(192, 31, 47)")
    await expect(page.locator(".finding")).to_contain_text((await proxy.state())["detail"])
    await proxy.stop()
    await expect(page.locator("#pulse")).to_contain_text("Reconnecting")


async def test_a_held_agent_is_found_and_resumed_with_a_note_by_keyboard_alone(page, rig):
    proxy = await rig.start(limits=QUICK | {"on_stuck": "pause", "hold": 60})
    await proxy.until_halted(run="job-stuck")
    await work(proxy, run="job-fine")
    await work(proxy, run="other")
    waiting = asyncio.create_task(
        proxy.call(*rig.news(), run="job-stuck", timeout=ClientTimeout(6 * PATIENCE))
    )
    await visit(page, proxy)
    await page.keyboard.type("/job")
    await expect(names(page)).to_have_text(["job-fine", "job-stuck"])
    for key in ("ArrowDown", "ArrowDown", "Enter"):
        await page.keyboard.press(key)
    await expect(state(page)).to_have_text("Paused")
    await expect(page.locator("main .notice.amber")).to_contain_text("1 call is held")
    await page.keyboard.press("Tab")
    await expect(page.get_by_role("button", name="Stop", exact=True)).to_be_focused()
    await page.keyboard.type("rUse the cache, please.")
    await page.keyboard.press("Control+Enter")
    assert (await waiting)["Advice"].endswith("says: Use the cache, please.")
    await expect(state(page)).to_have_text("Running")
    await expect(page.locator(".intervention")).to_contain_text("Use the cache, please.")
    await expect(page.locator(".unsent")).to_contain_text("until the pause ended")
    await page.keyboard.press("s")
    await page.keyboard.press("Escape")
    await page.keyboard.type("pLunch\n")
    await expect(state(page)).to_have_text("Paused")
    await expect(page.locator(".intervention").first).to_contain_text("Dashboard: Lunch")


async def test_a_spent_budget_is_warned_of_and_a_mistake_loses_nothing(page, rig):
    proxy = await rig.start(limits={"max_steps": 2})
    await work(proxy, 2)
    await visit(page, proxy, "job")
    await page.get_by_role("button", name="Resume").click()
    await expect(page.locator("#order-warning")).to_contain_text("Without extra steps, it will halt again.")
    await page.get_by_label("Extra steps").fill("1")
    await expect(page.locator("#order-warning")).to_be_hidden()
    for label, text, complaint in [
        ("Extra time", "soon", "Extra time: expected a duration such as 30s, 2 min or 1h30m"),
        ("Extra tokens", "1.5", "Extra tokens: expected a whole number from 0 to 1,000,000,000,000."),
        ("Extra tokens", "1e", "Extra tokens: expected a number."),
        ("Extra cost", "-1", "Extra cost: expected a number from 0 to 1,000,000,000,000."),
        (
            "Note for the model",
            "n" * 1001,
            "Note for the model: it has 1001 bytes; the most allowed is 1000.",
        ),
    ]:
        field = page.get_by_label(label)
        await field.focus()
        await page.keyboard.insert_text(text)
        await page.get_by_role("button", name="Resume run").click()
        await expect(page.locator("#order-error")).to_contain_text(complaint)
        await expect(field).to_be_focused()
        await field.fill("")
    await page.get_by_role("button", name="Resume run").click()
    await expect(state(page)).to_have_text("Running")
    await expect(page.locator(".facts dd").first).to_have_text("2 of 3")
    assert [seen.refused for seen in await work(proxy, 3)] == [False, True, True]
    await expect(page.locator(".unsent")).to_contain_text("2 calls not sent")


async def test_an_open_dialog_does_not_lift_a_later_stop_unseen(page, rig):
    proxy = await rig.start()
    await work(proxy)
    await proxy.order("pause")
    await visit(page, proxy, "job")
    await page.get_by_role("button", name="Resume").click()
    await page.get_by_label("Note for the model").fill("Go on.")
    await ask(proxy, "runs/job/stop", json={"cause": "It is deleting files"})
    await expect(state(page)).to_have_text("Stopped")
    await page.get_by_role("button", name="Resume run").click()
    await expect(page.locator("#order-error")).to_contain_text("It is deleting files")
    await page.locator("#order-submit").dispatch_event("click", {"detail": 2})
    assert (await proxy.call()).refused
    await page.get_by_role("button", name="Resume anyway").click()
    await expect(page.locator(".notice.blue")).to_contain_text("next call: “Go on.”")


async def test_a_resume_whose_answer_was_lost_can_be_sent_again(page, rig):
    proxy = await rig.start(limits={"max_cost": 0.01})
    await work(proxy)
    await visit(page, proxy, "job")
    await page.evaluate(LOSE_ONE_ANSWER)
    await page.get_by_role("button", name="Resume").click()
    await page.get_by_label("Extra cost").fill("0.005")
    await page.get_by_role("button", name="Resume run").click()
    await expect(page.locator("#order-error")).to_contain_text("safe to send it again")
    await page.get_by_role("button", name="Resume run").click()
    await expect(page.locator("#toast")).to_contain_text("Its limits: $0.015. This order had already")
    await expect(page.locator(".facts")).to_contain_text("$0.00 of $0.015")
    assert (await get(proxy, "runs/job"))["grant"]["cost"] == 0.005


async def test_the_morning_after_an_observed_loop_shows_where_and_why(page, rig):
    proxy = await rig.start(mode="observe", limits=QUICK | {"window": 10}, summaries="full")
    await proxy.until_halted("/search?q=walrus", Answer({"error": MARKUP}))
    await work(proxy, 55)
    await visit(page, proxy, "job")
    await expect(page.locator(".timeline li", has_text="Would stop").locator(".number")).to_have_text(["4"])
    await page.get_by_role("button", name="Show the evidence").click()
    await expect(page.locator(".timeline .cited").first).to_be_in_viewport()
    await expect(page.locator(".timeline .gap")).to_have_text("Steps 5\u201349 are not kept")
    await expect(page.locator(".timeline .looping .excerpt").first).to_contain_text(
        re.compile("walrus.*<img")
    )
    await ask(proxy, "runs/job/resume", json={"leave_alone": True})
    await proxy.call("/policy")
    await expect(page.locator(".node").last).to_contain_text("1 call · not judged")


async def test_markup_stays_text_and_long_names_fit_a_phone(page, rig):
    proxy, run = await rig.start(limits=QUICK), MARKUP + "w" * 150
    failure = Answer({"error": f"bad {MARKUP}"}, 400)
    await proxy.until_halted("/x", failure, run=encoded(run), headers={"Headway-Tool": MARKUP})
    await ask(proxy, f"runs/{encoded(run)}/pause", json={"cause": MARKUP})
    await work(proxy, run="other", headers={"Headway-Tool": "t" * 200})
    await ask(proxy, "runs/other/resume", json={"note": MARKUP + "n" * 500})
    await proxy.until_halted(run="third", headers={"Headway-Tool": MARKUP})
    await page.set_viewport_size({"width": 360, "height": 740})
    await visit(page, proxy, run)
    for address, where in [
        (f"#/runs/{encoded(run)}", ["main h1", ".timeline code", ".node title", ".intervention p"]),
        ("#/runs/other", [".said"]),
        ("#/overview", [".bars code", "main .runs small"]),
        ("#/", ["#runs li:last-child"]),
    ]:
        await go(page, f"{proxy.admin_url}/{address}")
        for selector in where:
            await expect(page.locator(selector).first).to_contain_text(MARKUP)
        await expect(page.locator("img, b")).to_have_count(0)
        overflows = "(nodes) => nodes.some((node) => node.scrollWidth > node.clientWidth)"
        assert not await page.locator("html, main, #scroller").evaluate_all(overflows), address
    await expect(page.locator("main")).to_be_hidden()


async def test_a_second_opinion_is_shown_as_text(page, rig):
    with reviewing() as reviewer:
        reviewer.script = [opinion("fine", MARKUP)]
        proxy = await rig.start(**reviewer.settings())
        await archive(proxy, calls=20)
    await visit(page, proxy, "job")
    notice = page.locator(".notice", has_text="1 question to the reviewer (1,000 tokens, $0.0019)")
    await expect(notice).to_contain_text(f"After step 17: fine. “{MARKUP}”")


async def test_the_overview_leads_to_its_runs_and_the_list_is_paged(page, rig):
    proxy = await rig.start(limits=QUICK, profiles=TRIALS)
    for _ in range(6):
        await proxy.call(run="trial-1")
    for number in range(52):
        await work(proxy, run=f"run-{number}")
    await visit(page, proxy)
    await expect(page.locator(".notice.violet")).to_contain_text("went on for 2 steps")
    await expect(names(page)).to_have_count(50)
    await page.get_by_role("button", name="Next").click()
    await expect(names(page)).to_have_text(["run-1", "run-0", "trial-1"])
    await page.locator(".tile", has_text="Would halt").click()
    await expect(page.locator("#runs .badge")).to_have_text(["Would stop"])
    await expect(page.get_by_label("Demo scenario")).to_be_hidden()
    await go(page, f"{proxy.admin_url}/#/runs/nobody")
    await expect(page.locator("main")).to_contain_text("the run has expired")


async def test_the_search_and_the_filter_outlast_a_reload_and_go_with_every_link(page, rig):
    proxy = await rig.start(limits=QUICK)
    await proxy.until_halted(run="a&b-stuck")
    await work(proxy, run="a&b-fine")
    await proxy.until_halted(run="other")
    await visit(page, proxy)
    await page.get_by_role("button", name="Halted").click()
    await page.get_by_label("Search runs").fill("a&b")
    await page.get_by_label("Sort runs").select_option("steps")
    await expect(names(page)).to_have_text(["a&b-stuck"])
    await page.locator("#runs a").click()
    await expect(page.locator("main h1")).to_have_text("a&b-stuck")
    await page.get_by_role("link", name="Overview").click()
    await page.reload()
    await expect(names(page)).to_have_text(["a&b-stuck"])
    await expect(page.get_by_label("Search runs")).to_have_value("a&b")
    await page.get_by_role("button", name="All").click()
    await expect(names(page)).to_have_text(["a&b-stuck", "a&b-fine"])
    await page.go_back()
    await expect(page.locator("#filters [aria-pressed=true]")).to_have_text("Halted 2")
    await go(page, f"{proxy.admin_url}/#/?flag=mistyped")
    await expect(page.locator("#no-runs")).to_have_text("No run matches.")
    await expect(page.locator("#pulse")).to_have_text("Live")


async def test_search_finds_what_a_row_shows_and_a_bar_opens_only_the_runs_that_it_counts(page, rig):
    proxy = await rig.start(limits=QUICK)
    await proxy.call("/invoices", run="stuck")
    await proxy.until_halted(run="stuck")
    await proxy.until_halted("/search/all", run="wider")
    await work(proxy, run="repeat-orders")
    await visit(page, proxy)
    shown = await page.locator("#runs .why").first.inner_text()
    for text, found in ((shown, ["wider", "stuck"]), ("invoices", ["stuck"])):
        await page.get_by_label("Search runs").fill(text)
        await expect(names(page)).to_have_text(found)
    await page.locator(".bars a", has_text=shown).click()
    await expect(names(page)).to_have_text(["wider", "stuck"])
    await page.locator(".bars").get_by_text("api GET /search", exact=True).click()
    await expect(names(page)).to_have_text(["stuck"])
    await page.get_by_role("button", name="api GET /search").click()
    await expect(names(page)).to_have_count(3)


async def test_a_viewer_sees_an_observed_upstreams_loop_and_is_offered_no_order(page, rig):
    admin = {"listen": "127.0.0.1:0", "token": ADMIN_TOKEN, "read_token": "viewer"}
    proxy = await rig.start({"mode": "observe"}, admin=admin, limits=QUICK)
    await proxy.until_halted()
    await go(page, f"{proxy.admin_url}/#/runs/job?token=viewer")
    await expect(state(page)).to_have_text("Would stop")
    await expect(page.get_by_text("Read-only")).to_be_visible()
    await expect(page.get_by_role("button", name="Resume")).to_be_hidden()
    await page.keyboard.press("s")
    await expect(page.locator("#order")).to_be_hidden()


async def test_signing_out_reaches_every_tab(page, rig):
    proxy = await rig.start()
    awake, away = await page.context.new_page(), await page.context.new_page()
    for tab in (page, awake, away):
        await visit(tab, proxy)
    await away.goto("about:blank")
    await page.get_by_role("button", name="Sign out").click()
    await away.goto(proxy.admin_url)
    for tab in (page, awake, away):
        await expect(tab.get_by_label("Admin token")).to_be_visible()
    await visit(awake, proxy)


async def test_a_link_never_costs_a_token_that_works(page, rig):
    proxy = await rig.start()
    await work(proxy)
    await visit(page, proxy)
    await go(page, f"{proxy.admin_url}/#/runs/job?token=old%0Aone&q=jo")
    await expect(page.locator("main h1")).to_have_text("job")
    assert await page.evaluate("location.hash") == "#/runs/job?q=jo"
    await page.get_by_role("button", name="Sign out").click()
    await page.get_by_label("Stay signed in").check()
    await page.get_by_label("Admin token").fill(ADMIN_TOKEN)
    await page.keyboard.press("Enter")
    await expect(page.locator("main h1")).to_have_text("job")
    for link in (f"#token={ADMIN_TOKEN}", "#token=old", ""):
        tab = await page.context.new_page()
        await tab.goto(f"{proxy.admin_url}/{link}")
        await expect(tab.locator("main h1")).to_have_text("Overview")


@pytest.mark.skipif(bool(FIREFOX), reason="it cannot emulate a colour scheme")
async def test_it_follows_the_systems_colours_until_told_otherwise(page, rig):
    await visit(page, await rig.start())
    light, dark = re.compile(r"rgb\(2\d\d, "), re.compile(r"rgb\(\d\d?, ")
    await expect(page.locator("body")).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(page.locator("body")).to_have_css("background-color", dark)
    await page.get_by_label("Switch between light and dark").click()
    await page.reload()
    await expect(page.locator("body")).to_have_css("background-color", light)


async def test_a_demo_scenario_is_picked_and_opened(page, rig):
    async def scenarios(request):
        return web.json_response(
            {"scenarios": [{"name": name, "description": f"About {name}."} for name in "ab"]}
        )

    async def play(request):
        run = f"demo-{request.match_info['name']}"
        await work(proxy, run=run)
        return web.json_response({"run": run})

    async with with_routes(
        rig, web.get("/api/demo", scenarios), web.post("/api/demo/{name}", play)
    ) as server:
        proxy = Proxy(rig, server.url, server.admin_url, None)
        await visit(page, proxy)
        await page.get_by_label("Demo scenario").select_option("b")
        await expect(page.locator("#scenario-about")).to_have_text("About b.")
        await page.get_by_role("button", name="Play").click()
        await expect(page.locator("main h1")).to_have_text("demo-b")
        await expect(state(page)).to_have_text("Running")


async def test_reported_steps_are_not_taken_for_a_conversation(page, rig):
    proxy = await rig.start()
    await work(proxy)
    await proxy.own("runs/job/steps", "POST", json={"tool": "read_logs", "result": "disk is full"})
    await visit(page, proxy, "job")
    await expect(page.locator(".lane")).to_contain_text(["Reported calls"])
    await expect(page.locator("main")).not_to_contain_text("Conversation")


async def test_a_false_alarm_resumes_the_run_and_shows_its_rule_as_text(page, rig):
    proxy, named = await rig.start(), {"headers": {"Headway-Tool": MARKUP}}
    await proxy.call(**named)
    await visit(page, proxy, "job")
    button, dialog = page.get_by_role("button", name="False alarm"), page.get_by_role("dialog")
    await expect(button).to_have_count(0)
    await proxy.until_halted(**named)
    await button.click()
    await expect(dialog.get_by_role("heading")).to_have_text("job was resumed")
    await dialog.get_by_role("button", name="Copy").click()
    rule = yaml.safe_load(await page.evaluate("getSelection().getRangeAt(0).toString()"))
    assert rule["upstreams"]["api"]["tools"] == {MARKUP: {"limits": {"watch": "1h"}}}
    await page.keyboard.press("Escape")
    await expect(state(page)).to_have_text("Running")
    assert {(await proxy.call(**named)).decision for _ in range(15)} == {"allow"}
    await page.get_by_role("link", name="Overview").click()
    await expect(page.locator(".days td").nth(3)).to_have_text("25")


async def test_a_quota_is_shown_and_an_addition_whose_answer_was_lost_is_made_once(page, rig):
    proxy = await rig.start(prices=PRICES, quotas=[{"per": "day", "max_cost": 0.004}])
    for _ in range(2):
        await proxy.call("/v1/chat/completions", CHAT_ANSWER, json=CHAT)
    await visit(page, proxy, "job")
    await page.keyboard.press("r")
    await expect(page.locator("#order-warning")).to_contain_text("a resume alone will not help")
    await page.keyboard.press("Escape")
    await visit(page, proxy)
    await expect(page.locator(".quotas li")).to_contain_text("$0.00 of $0.004 left")
    await page.get_by_role("button", name="Add to day").click()
    await expect(page.get_by_label("Tokens to add")).to_be_hidden()
    await page.evaluate(LOSE_ONE_ANSWER)
    await page.keyboard.type("2\n")
    await expect(page.locator("#quota-error")).to_contain_text("safe to send it again")
    await page.keyboard.press("Enter")
    await expect(page.locator("#toast")).to_contain_text("day has $2.00 of $2.004 left")
