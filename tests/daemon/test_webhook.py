import asyncio
import re

import pytest

from farmd.daemon.webhook import Webhook, payload_for
from farmd.gpus import steering
from tests.support.chat import SECRET, Chat
from tests.support.farm import cards_of, free_port, python
from tests.support.waiting import until


def deliver(url, announce, done, **timing):
    """Runs a webhook until `done(webhook)` holds."""

    async def main():
        webhook = Webhook(url, retry_s=[0.01], **timing)
        running = asyncio.create_task(webhook.run())
        announce(webhook)
        await asyncio.to_thread(until, lambda: done(webhook))
        running.cancel()
        return webhook

    return asyncio.run(main())


def two_shots(webhook):
    for event in ("shot_done", "shot_failed"):
        webhook.announce(event, "sh010 has ended")


def test_it_retries_in_order_and_under_one_id():
    with Chat(500, 429, 503) as chat:
        webhook = deliver(chat.url, two_shots, lambda webhook: len(chat.accepted) == 2)
    assert (chat.events, len(chat.posts), webhook.problem) == (["shot_done", "shot_failed"], 5, None)
    assert len({post["id"] for post in chat.posts[:4]}) == 1


@pytest.mark.parametrize("status", [302, 400, 404])
def test_a_refusal_is_not_tried_again_and_holds_up_nothing(status, caplog):
    with Chat(status) as chat:
        deliver(chat.url, two_shots, lambda webhook: chat.accepted)
    assert (chat.events, len(chat.posts)) == (["shot_failed"], 2)
    assert f"HTTP status {status}" in caplog.text


def test_an_address_that_cannot_be_reached_is_reported_without_being_named(caplog):
    webhook = deliver(f"http://127.0.0.1:{free_port()}/{SECRET}", two_shots, lambda webhook: webhook.problem)
    assert "cannot be reached" in webhook.problem
    assert SECRET not in webhook.problem + caplog.text


@pytest.mark.parametrize(("burst_s", "later"), [(3600, []), (0.5, ["card_failed"])])
def test_a_card_that_keeps_failing_is_announced_a_few_times_and_then_by_its_last_state(burst_s, later):
    flapping = ["card_failed", "card_recovered"] * 2

    def announce(webhook):
        for event in ("card_failed", *flapping * 10, "card_failed"):
            webhook.announce(event, "GPU 1", subject="GPU-1")
        webhook.announce("stray", "another subject")

    with Chat() as chat:
        deliver(chat.url, announce, lambda _: len(chat.accepted) == 5 + len(later), burst_s=burst_s)
    assert chat.events == [*flapping, "stray", *later]


def test_users_text_mentions_nobody_and_links_nowhere():
    payload = payload_for("idle", "<!channel> <@U12> @everyone @here <@&9> [x](https://a.example) \x1b" * 99)
    for name in ("text", "content"):
        assert not re.search(r"@\w|@&|(?<!\\)<|://|\x1b", payload[name])
    assert (payload["allowed_mentions"], payload["mrkdwn"]) == ({"parse": []}, False)
    assert "&lt;!channel&gt;" in payload["text"]
    assert len(payload_for("idle", "*" * 9000)["content"]) <= 2000


STRAY = "import sys; from farmd.gpus import steering; steering.occupy(*sys.argv[1:], 900); print(); input()"


@pytest.mark.slow
def test_the_daemon_tells_of_cards_and_strays_once_and_keeps_the_address_to_itself(new_farm):
    with Chat(500) as chat:
        chat.answering.clear()
        farm = new_farm(settings='[notify]\nwebhook_file = "chat"', start=False)
        (farm.home / "chat").write_text(f"{chat.url}\r\n", encoding="utf-16")
        farm.start()
        steering.raise_xid(farm.home, farm.uuid(1), 79)
        until(lambda: chat.posts)
        farm.release(farm.lease(wait_s=30))
        assert not chat.accepted  # the lease did not wait for the chat
        chat.answering.set()
        until(lambda: chat.events == ["card_failed"])
        assert re.search("GPU 1.*Xid 79", chat.accepted[0]["text"])

        farm.restart()
        assert farm.command("clear", 1).returncode == 0
        stray = farm.spawn("run", "--gpus=2", "--", *python(STRAY, farm.home, farm.uuid(0)))
        cards_of(stray)
        until(lambda: "stray" in chat.events)
        assert chat.events == ["card_failed", "card_recovered", "stray"]

        shown = [farm.http.get(path).text for path in ("/health", "/gpus", "/metrics", "/history/actions")]
        shown += [farm.command("doctor", "--json").stdout, (farm.home / "farmd.log").read_text()]
        for mistake in (f"webhook = {chat.url}", f'webhook = "x{chat.url}"', f'webhook_file = "{chat.url}"'):
            (farm.home / "config.toml").write_text(f"[notify]\n{mistake}")
            refusal = farm.http.post("/reload", headers=farm.admin)
            assert refusal.status_code == 422
            shown.append(refusal.text)
        assert "hush" not in "".join([*shown, farm.log])
