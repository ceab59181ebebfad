"""The settings that the daemon runs with, how config.toml differs from them, and `farmd reload`."""

import asyncio
import contextlib
import logging
import signal
import sys
from concurrent.futures import Future, ThreadPoolExecutor

from farmd import config, replies
from farmd.core.commands import SetPolicy
from farmd.core.model import PinMode
from farmd.daemon.allocator import Allocator
from farmd.daemon.setting_checks import Unused, check_cards, check_files, check_values
from farmd.daemon.settings import Settings, changed_keys, load_settings
from farmd.daemon.store import StoreError
from farmd.daemon.webhook import Webhook
from farmd.host.system import prepare_home
from farmd.protocol import UsageError
from farmd.text import printable

log = logging.getLogger("farmd")

_LOOK_EVERY_S = 5
_LOOK_LIMIT_S = 2


class LiveSettings:
    def __init__(
        self, home: str, settings: Settings, listens_on: str, allocator: Allocator, silent: bool
    ) -> None:
        """A `silent` daemon, such as the doctor's, has no webhook. A bad webhook_file is a UsageError."""
        self.current, self._address = settings, None if silent else settings.notify.address(home)
        self.webhook = Webhook(self._address)
        self._home, self._allocator = home, allocator
        self._first_host, self._listens_on = settings.host, listens_on
        self._difference: str | None = None
        self._found_in_files: list[Unused] = []
        # Files are read in a thread, since profiles_dir may be on a network drive that hangs.
        self._reader = ThreadPoolExecutor(1, "farmd-settings")
        self._looking: Future[None] | None = None
        self._stuck = False  # then nobody waits for it

    @property
    def profile_folders(self) -> list[str]:
        return config.profile_folders(self._home, self.current.profiles_dir)

    def _read(self) -> tuple[Settings, str | None, list[str]]:
        """The file's settings, the webhook's address, and the keys that differ from those in force."""
        settings = load_settings(self._home)
        address, keys = settings.notify.address(self._home), changed_keys(self.current, settings)
        if address != self._address and not any(key.startswith("notify.") for key in keys):
            keys.append("notify.webhook_file")
        return settings, address, keys

    def _look_at_files(self) -> None:
        run = config.RunSettings()
        try:
            keys = ", ".join(self._read()[2])
            run = config.run_settings(config.read_settings(self._home), self._home)
        except UsageError:  # it may quote the file, and other machines may read these warnings
            self._difference = "config.toml has changed, and has a mistake; `farmd reload` says which"
        else:
            change = f"config.toml differs from what the daemon runs with ({keys}); `farmd reload` applies it"
            self._difference = change if keys else None
        self._found_in_files = [*check_values(self.current, run), *check_files(self.current, self._home)]
        self._stuck = False

    async def look(self) -> None:
        """Brings `warnings` up to date with the files."""
        if self._looking is None or self._looking.running() or self._looking.done():
            self._looking = self._reader.submit(self._look_at_files)  # else one is waiting to begin already
        if not self._stuck:
            looking = self._looking
            await asyncio.wait([asyncio.wrap_future(looking)], timeout=_LOOK_LIMIT_S)
            self._stuck = not looking.done()

    async def run(self) -> None:
        """Keeps the warnings fresh for the dashboard, and logs each new one."""
        logged: list[str] = []
        while True:
            await self.look()
            for warning in (warnings := self.warnings()):
                if warning not in logged:
                    log.warning("%s", warning)
            logged = warnings
            await asyncio.sleep(_LOOK_EVERY_S)

    def added_to(self, health: replies.Health) -> replies.Health:
        differs = self._difference is not None
        return health.model_copy(update={"warnings": self.warnings(), "settings_changed": differs})

    def _host_is_unused(self) -> bool:
        chosen = "host" in self.current.model_fields_set or self.current.host != self._first_host
        return chosen and self.current.host != self._listens_on

    def warnings(self) -> list[str]:
        pool = self._allocator.pool
        displays = {uuid for uuid in pool.cards if pool.records[uuid].display}
        included = {r.uuid for r in pool.records.values() if r.pin and r.pin.mode is PinMode.INCLUDE}
        unused = [*self._found_in_files, *check_cards(self.current, list(pool.gpus), displays, included)]
        found = [self._difference, *(f"{each.problem}; {each.fix}" for each in unused)]
        if self._host_is_unused():
            found.append(
                f"the setting host is {self.current.host}, but the daemon listens on {self._listens_on}; "
                "restart it, without --host (renders go on)"
            )
        if problem := self.webhook.problem:
            found.append(f"the webhook did not get a message: {problem}; check [notify] in config.toml")
        return [printable(warning) for warning in found if warning]

    def _apply(self, by: str) -> list[str]:
        """All or nothing. Raises UsageError for a bad file, and StoreError if the disk refuses."""
        try:
            settings, address, keys = self._read()
        except UsageError as error:
            log.error("the settings were not reloaded: %s", printable(str(error)))
            raise
        self._allocator.submit(SetPolicy(settings.policy, by))
        self.current, self._address = settings, address
        self.webhook.set_address(address)
        with contextlib.suppress(OSError, UsageError):
            prepare_home(self._home)  # on Windows an editor may have dropped the file's access list
        return keys

    async def reload(self, by: str) -> replies.Reloaded:
        keys = self._apply(by)
        await self.look()
        needs_restart = ["host"] if self._host_is_unused() else []
        changed = [key for key in keys if key not in needs_restart]
        return replies.Reloaded(changed=changed, needs_restart=needs_restart, warnings=self.warnings())

    def reload_on_hangup(self) -> None:
        def reload() -> None:
            with contextlib.suppress(UsageError, StoreError):  # both are in the log
                self._apply("SIGHUP")
            self._reader.submit(self._look_at_files)

        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, reload)
