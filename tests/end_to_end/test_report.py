"""The status in words, and the pages in a real browser."""

import csv
import http.client
import io
import json
import os
import shutil
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import QUICK, cli, finish, read_jsonl, start, train, write_jsonl

from ance import api
from ance.api.monitoring.problems import advice
from ance.api.monitoring.report import MAX_POINTS
from ance.scripts.dashboard.command import write_report
from ance.shared.run.directory import Run
from ance.shared.settings.schema import Settings

HOSTILE = "</script><img src=x onerror=\"document.title='taken'\"> {{7*7}} '"


@pytest.fixture(scope="module")
def hostile(tmp_path_factory, data, model):
    """A denoised run with markup in its name and in every text."""
    folder = shutil.copytree(data, tmp_path_factory.mktemp("hostile") / "data")
    for name in ("corpus.jsonl", "queries.jsonl"):
        write_jsonl(folder / name, [row | {"text": f"{row['text']} {HOSTILE}"} for row in read_jsonl(folder / name)])
    run = folder.with_name("<a href=x>run")
    return train(run, data=folder, model=model, settings=QUICK | {"denoise.teacher": model, "mining.lag": 0})


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def url(hostile):
    server = start("report", hostile, "--serve", "--port", 0)
    yield server.stdout.readline().strip()
    server.send_signal(signal.SIGINT)
    finish(server)


@pytest.mark.parametrize("width", [1280, 375])
def test_the_report_draws_offline_fits_and_keeps_text_as_text(width, hostile, finished, page, tmp_path):
    out, requests = write_report([hostile, finished], tmp_path / "report.html"), []
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(out.as_uri())
    assert page.locator(".chart.js-plotly-plot").count() == page.locator("figure").count() == 17
    assert page.locator("[data-title='Loss'] .legendtext").all_text_contents() == ["<a href=x>run", "run"]
    assert (
        HOSTILE in page.locator("summary").first.text_content()
        and HOSTILE in page.locator(".pair").first.text_content()
    )
    assert (page.locator("img, a").count(), page.title(), requests) == (0, "<a href=x>run · ance", [out.as_uri()])
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_review_queue_takes_one_key_a_verdict_and_undoes(url, hostile, page):
    def verdicts():
        return {
            row["passage_id"][3:] + row["query_id"][3:]: row["verdict"]
            for row in csv.DictReader(io.StringIO(api.verdict_sheet(hostile)))
        }

    first, second = api.suspects(hostile, 50)[:2]
    page.goto(url)
    page.click("text=Review suspects")
    expect(page.locator("#passage")).to_have_text(first.passage, timeout=60_000)
    for count, key in enumerate("yn", 1):
        page.keyboard.press(key)
        expect(page.locator("#message")).to_contain_text(f"{count} judged")
    assert verdicts() == {first.passage_id + first.query_id: "yes", second.passage_id + second.query_id: "no"}
    page.keyboard.press("u")
    expect(page.locator("#message")).to_contain_text("1 judged")
    expect(page.locator("#query")).to_have_text(second.query)
    assert list(verdicts().values()) == ["yes"] and page.locator("img").count() == 0


def test_the_served_report_follows_the_run(url, hostile, page):
    page.goto(url)
    expect(page.locator("dd").first).to_have_text("finished, step 40 of 40")
    api.prepare(hostile, settings={"train.steps": 50})
    expect(page.locator("dd").first).to_have_text("stopped, step 40 of 50", timeout=20_000)
    assert page.locator(".chart.js-plotly-plot").count() == page.locator("figure").count()


def test_another_page_can_neither_read_nor_post(url, hostile):
    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(urlsplit(url).netloc)
        connection.request(method, path, body, headers)
        return connection.getresponse()

    before = api.verdict_sheet(hostile)
    assert urlsplit(url).hostname == "127.0.0.1"
    assert ask("GET", "/review", Host="rebound.example").status == 403
    assert ask("POST", "/verdict", json.dumps({"query_id": "q0", "passage_id": "d9", "relevant": True})).status == 403
    allowed = ask("GET", "/review", Origin="http://other.example")
    assert (allowed.getheader("Access-Control-Allow-Origin"), allowed.getheader("X-Frame-Options")) == (None, "DENY")
    assert api.verdict_sheet(hostile) == before


def test_a_run_that_has_hardly_begun_can_be_reported(prepare, tmp_path):
    Run(tmp_path / "bare").create()
    for run in (tmp_path / "bare", prepare()):
        assert "nothing to draw yet" in write_report([run]).read_text()


def test_a_long_log_is_thinned_without_losing_a_spike_or_keeping_a_rolled_back_step(copy_of_finished):
    def step(number, loss):
        return {
            "event": "step",
            "step": number,
            "time": number,
            "loss": loss,
            "grad_norm": 1,
            "staleness": 0,
            "seconds": 1,
        }

    undone = [step(number, 500) for number in range(1, 50)]
    write_jsonl(
        copy_of_finished / "logs/steps.jsonl",
        undone + [step(n, 99 if n == 7777 else None if n == 5 else 1) for n in range(1, 30_001)],
    )
    curves = api.report(copy_of_finished)["steps"]
    assert (len(curves["step"]), curves["step"][-1], max(curves["highest"])) == (MAX_POINTS, 30_000, 99)


def test_the_probe_shows_that_mined_negatives_teach_more(finished):
    last = api.report(finished)["probes"][-1]
    assert last["mined"]["loss"] > last["random"]["loss"] and last["mined"]["grad_norm"] > last["random"]["grad_norm"]


def test_tensorboard_reads_the_events(finished, tmp_path):
    cli("report", finished, "--out", tmp_path / "report.html", "--tensorboard", tmp_path)
    scalars = EventAccumulator(str(tmp_path / "run")).Reload().Scalars("dev/AUC")
    expected = {refresh["source_step"]: refresh["metrics"]["AUC"] for refresh in api.status(finished)["refreshes"]}
    assert {scalar.step: scalar.value for scalar in scalars} == pytest.approx(expected)


def test_what_needs_action_is_said_in_words(finished):
    status = api.status(finished)
    assert advice(status, Settings()) == []
    status["refreshes"][-1] |= {"metrics": {"nDCG@10": -1}, "hardness": 0.001}
    status |= {"state": "running", "trainer": {"seconds_waited": 300, "seconds_trained": 100}}
    worse, waits, easy = advice(status, Settings())
    assert "worse than the starting model" in worse and "75% of its time waiting" in waits and "too easy" in easy
