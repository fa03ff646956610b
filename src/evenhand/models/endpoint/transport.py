"""One HTTP exchange with a server."""

import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from yarl import URL

from evenhand._version import __version__
from evenhand.errors import InputError
from evenhand.models.endpoint.providers import Redactor
from evenhand.models.endpoint.responses import Cause, HttpFault

LARGEST_RESPONSE = 16 * 2**20
_CONNECT_TIMEOUT = 10.0


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    content: bytearray
    encoding: str


class Transport:
    """Connections to the host of one address. Use and close it on a single event loop."""

    def __init__(self, url: URL, redact: Redactor) -> None:
        self._redact = redact
        self._proxy = _proxy_for(url)
        self._session: aiohttp.ClientSession | None = None

    async def send(
        self, method: str, url: URL, headers: Mapping[str, str], seconds: float, **body: Any
    ) -> Response | HttpFault:
        """One request, whose `body` is aiohttp's `json` or `data`."""
        try:
            return await self._exchange(method, url, seconds, headers=headers, **body)
        except aiohttp.ClientConnectorCertificateError as error:
            reason = self._redact.message(str(error.certificate_error))
            return HttpFault(Cause.MISDIRECTED, f"its certificate is not trusted: {reason}")
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            return HttpFault(Cause.UNREACHABLE, self._describe(error))
        except TimeoutError:
            return HttpFault(Cause.TIMEOUT, f"No reply came within {seconds:g} s")
        except (aiohttp.ClientError, OSError) as error:
            return HttpFault(Cause.SERVER, self._describe(error))

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _exchange(
        self, method: str, url: URL, seconds: float, **fields: Any
    ) -> Response | HttpFault:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # The throttle sets the limit.
                headers={"User-Agent": f"evenhand/{__version__}"},
                # A session's cookie would let one prompt affect the reply to the next.
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        # Following a redirect would carry the key, or the prompt, to a host that nobody named.
        async with self._session.request(
            method,
            url,
            **fields,
            proxy=self._proxy,
            allow_redirects=False,
            timeout=aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_TIMEOUT),
        ) as response:
            content = bytearray()
            async for chunk in response.content.iter_any():
                content += chunk
                if len(content) > LARGEST_RESPONSE:
                    size = f"{LARGEST_RESPONSE // 2**20} MiB"
                    return HttpFault(Cause.OVERLONG, f"The response is larger than {size}.")
        return Response(response.status, response.headers, content, response.charset or "utf-8")

    def _describe(self, error: Exception) -> str:
        text = self._redact.message(str(error) or type(error).__name__)
        if isinstance(getattr(error, "os_error", None), ConnectionRefusedError):
            text = "The connection was refused"  # The usual case, and aiohttp words it badly.
        return f"{text} (through a proxy)" if self._proxy else text


def _proxy_for(url: URL) -> str | None:
    """The proxy that the usual variables name.

    aiohttp's `trust_env` would look it up anew for each request, and send ~/.netrc's passwords.
    """
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    if "://" not in proxy:
        return f"http://{proxy}"
    if not proxy.lower().startswith(("http://", "https://")):
        raise InputError(
            f"Only HTTP proxies work. Set {url.scheme.upper()}_PROXY to one, "
            f"or add {url.host} to NO_PROXY."
        )
    return proxy
