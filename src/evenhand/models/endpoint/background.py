"""An event loop in a thread of its own, which works whether or not the caller runs one too."""

import asyncio
import threading
from collections.abc import Awaitable, Callable

_SHUTDOWN_SECONDS = 0.5


class BackgroundLoop:
    def __init__(self, clean_up: Callable[[], Awaitable[None]]) -> None:
        self.loop = asyncio.new_event_loop()
        self._clean_up = clean_up
        self._closing = asyncio.Event()
        self._thread = threading.Thread(target=self._serve, name="evenhand-http", daemon=True)
        self._thread.start()

    def close(self) -> None:
        """Cancel all work. A hanging name look-up must not hold up Ctrl-C, so the wait is short."""
        self.loop.call_soon_threadsafe(self._closing.set)
        if threading.current_thread() is not self._thread:  # The collector runs in any thread.
            self._thread.join(_SHUTDOWN_SECONDS)

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._until_closed())

    async def _until_closed(self) -> None:
        await self._closing.wait()
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._clean_up()
