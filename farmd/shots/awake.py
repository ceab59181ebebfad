"""Keeps the machine from going to sleep while the queue has work."""

from farmd.host.power import Wakefulness
from farmd.wrapper.reporter import say


def keep_awake(wakefulness: Wakefulness, has_work: bool) -> None:
    """Call again and again. Nothing needs closing, since the system forgets the request with this process."""
    if not has_work:
        wakefulness.release()
    elif refusal := wakefulness.hold():
        say(f"warning: this machine may fall asleep in mid-shot ({refusal}); turn automatic suspend off")
