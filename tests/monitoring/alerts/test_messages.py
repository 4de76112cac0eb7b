"""Each URL gets one message when an incident opens and one when it resolves. All go to loopback."""

import html
import logging
import re
import socket
import sys
from pathlib import Path

import pytest

import streameval as se
from streameval.inputs import times
from streameval.monitoring.alerts.outbox import LEASE_SECONDS
from tests.monitoring.alerts.outage import FOUND_AT, MARKUP, MENDED_AT, listening, mend
from tests.monitoring.alerts.replica import check_once
from tests.monitoring.store.killing import PROCESSES, started, wait_until
from tests.monitoring.store.traffic import location_of

BOTH = ["Opened: Incident 1", "Resolved: Incident 1"]
INVISIBLE = "\N{ZERO WIDTH SPACE}"


def run_two_replicas(monitor, at, webhook):
    """Check in two new processes at once. A request gets no answer until one of the two has finished."""
    barrier = PROCESSES.Barrier(2)
    webhook.may_answer.clear()
    replicas = [started(check_once, location_of(monitor), at, webhook.url, barrier) for _ in range(2)]
    requests_before = webhook.requests
    wait_until(
        lambda: not all(map(PROCESSES.Process.is_alive, replicas)) or webhook.requests > requests_before + 1
    )
    webhook.may_answer.set()
    for replica in replicas:
        replica.join()
    assert [replica.exitcode for replica in replicas] == [0, 0]


def test_a_webhook_hears_of_each_event_once_through_restarts_a_failure_and_two_replicas(broken, webhook):
    webhook.status = 500
    run_two_replicas(broken, FOUND_AT, webhook)
    assert (len(broken.incidents()), webhook.requests, webhook.messages) == (1, 1, [])
    webhook.status = 200
    broken.check(at=FOUND_AT + 60, notify=webhook.url, link="https://monitor.invalid/fraud")
    assert webhook.events == BOTH[:1]
    mend(broken)
    run_two_replicas(broken, MENDED_AT, webhook)
    broken.check(at=MENDED_AT + 60, notify=webhook.url)
    assert (webhook.events, webhook.requests) == (BOTH, 3)

    (incident,) = broken.incidents()
    assert [message["type"] for message in webhook.messages] == ["failure", "success"]
    *lines, link = webhook.messages[0]["message"].splitlines()
    assert f"Slice: g = {MARKUP}" in lines
    assert f"First window: {incident.start:%Y-%m-%d}" in lines
    (change,) = re.findall(r"Change in roc_auc: (\S+),", lines[-1])
    assert float(change) == pytest.approx(incident.observed - incident.expected, abs=1e-3)
    assert link == "https://monitor.invalid/fraud/incident.html?id=1"


def test_a_message_is_sent_again_once_the_lease_of_a_killed_sender_runs_out(
    broken_file, webhook, monkeypatch
):
    webhook.status, barrier = 500, PROCESSES.Barrier(1)
    webhook.may_answer.clear()
    sender = started(check_once, location_of(broken_file), FOUND_AT, webhook.url, barrier)
    wait_until(lambda: webhook.requests)
    sender.kill()
    sender.join()
    webhook.status = 200
    webhook.may_answer.set()
    broken_file.check(at=FOUND_AT, notify=webhook.url)
    assert webhook.events == []
    later = times.now() + LEASE_SECONDS
    monkeypatch.setattr(times, "now", lambda: later)
    broken_file.check(at=FOUND_AT, notify=webhook.url)
    assert webhook.events == BOTH[:1]


def test_a_recipient_that_was_down_catches_up_in_order_and_holds_up_no_other(broken_file, webhook, caplog):
    caplog.set_level(logging.DEBUG, "apprise")
    with listening() as down:
        down.status, urls = 503, [down.url, webhook.url, webhook.url]
        with pytest.warns(RuntimeWarning, match=r"URL 1 \(JSON\) could not be delivered") as caught:
            broken_file.check(at=FOUND_AT, notify=urls)
        assert webhook.events == BOTH[:1]
        mend(broken_file)
        broken_file.check(
            at=MENDED_AT, history=False
        )  # A check that notifies nobody must not use the message up.
        down.status = 200
        broken_file.check(at=MENDED_AT, notify=urls, history=False)
        assert down.events == webhook.events == BOTH
    broken_file.close()
    assert "secret-path" not in caplog.text + str(caught[0].message)
    assert b"secret-path" not in Path(location_of(broken_file)).read_bytes()


def test_a_new_recipient_hears_of_open_incidents_and_not_of_past_ones(broken_file, webhook):
    broken_file.check(at=FOUND_AT)
    broken_file.check(at=FOUND_AT, notify=webhook.url)
    broken_file.delete(model_version="default")
    broken_file.check(at=FOUND_AT, notify=[webhook.url, f"{webhook.url}/newer"])
    assert [event for event in webhook.events if event.endswith(" 1")] == BOTH


@pytest.fixture
def redirected(webhook, monkeypatch):
    """The webhook, which also takes the place of Slack's, Discord's and PagerDuty's servers."""
    from apprise.plugins import discord, pagerduty, slack

    monkeypatch.setattr(slack.NotifySlack, "webhook_url", f"http://{webhook.address}")
    monkeypatch.setattr(discord.NotifyDiscord, "notify_url", f"http://{webhook.address}")
    monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"http://{webhook.address}")

    # Should Apprise come to keep those addresses elsewhere, nothing may leave this machine.
    def resolve_loopback_only(host, *arguments, resolve=socket.getaddrinfo):
        assert host == "127.0.0.1"
        return resolve(host, *arguments)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    monkeypatch.setenv("no_proxy", "*")
    return webhook


def test_a_slice_value_stays_text_in_every_format(broken_file, redirected):
    from markdown import markdown

    urls = [f"{redirected.url}?{query}" for query in ("emojis=yes", "format=html", "format=markdown")]
    urls += ["slack://TAAAAAAAA/BAAAAAAAA/cccccccccccccccccccccccc", f"mmost://{redirected.address}/token"]
    urls.append(f"discord://{'1' * 24}/{'t' * 64}")
    broken_file.check(at=FOUND_AT, notify=urls, link="https://monitor.invalid")
    plain, as_html, as_markdown, slack, mattermost, discord = redirected.messages

    def shown(page):
        """Return what a reader sees of some HTML, which may have only the tags of lines and of our link."""
        assert {*re.findall(r"<(\w+)", page)} <= {"br", "p", "a", "h1"}
        assert all(
            link.startswith("https://monitor.invalid/incident") for link in re.findall('href="(.*?)"', page)
        )
        return html.unescape(page).replace("\xa0", " ").replace(INVISIBLE, "")

    def rendered(text):
        # Python-Markdown does not know CommonMark's escapes of these two characters.
        return markdown(text.replace(r"\<", "&lt;").replace(r"\&", "&amp;"))

    slack_text, discord_text = slack["attachments"][0]["text"], discord["content"]
    assert MARKUP in plain["message"]
    for page in (
        as_html["message"],
        slack_text,
        *map(rendered, [as_markdown["message"], mattermost["text"], discord_text]),
    ):
        assert MARKUP in shown(page)
    assert "<a href=" in rendered(mattermost["text"])
    assert (slack["mrkdwn"], "<" in slack_text, "allow_mentions" in discord) == (False, False, False)
    for text in (slack_text, mattermost["text"], discord_text):
        assert not re.search("@everyone|:fire:", text)


def test_pagerduty_resolves_the_alert_that_was_triggered(broken_file, redirected):
    broken_file.check(at=FOUND_AT, notify="pagerduty://integration@key")
    mend(broken_file)
    broken_file.check(at=MENDED_AT, notify="pagerduty://integration@key", history=False)
    trigger, resolve = redirected.messages
    assert (trigger["event_action"], resolve["event_action"]) == ("trigger", "resolve")
    assert trigger["dedup_key"] == resolve["dedup_key"]


@pytest.mark.parametrize(
    "arguments",
    [
        *({"notify": url} for url in ("hunter2", "nosuch://hunter2@127.0.0.1", "", [b"hunter2"], 7)),
        *(
            {"link": link}
            for link in ("http://127.0.0.1/?token=hunter2", "http://a:hunter2@127.0.0.1", "hunter2", 7)
        ),
    ],
    ids=str,
)
def test_a_bad_url_is_refused_before_the_check_and_is_not_shown(broken_original, arguments, caplog):
    pytest.importorskip("apprise")
    with pytest.raises(se.InputError, match=r"URL 1|link") as caught:
        broken_original.check(at=FOUND_AT, **arguments)
    assert ("hunter2" in f"{caught.value}{caplog.text}", broken_original.incidents()) == (False, [])


def test_only_messages_need_the_extra(broken_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(ImportError, match=r"streameval\[notify\]"):
        broken_file.check(at=FOUND_AT, notify="json://127.0.0.1")
    assert len(broken_file.check(at=FOUND_AT)) == 1
