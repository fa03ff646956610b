"""One HTTP exchange with a server."""

import urllib.request
from typing import Any

import aiohttp
from yarl import URL

from evenhand._version import __version__
from evenhand.errors import InputError
from evenhand.models.endpoint.providers import Address
from evenhand.models.endpoint.responses import (
    Cause,
    ChatAnswer,
    HttpFault,
    ResponseReader,
    parse_body,
)

LARGEST_RESPONSE = 16 * 2**20
_CONNECT_TIMEOUT = 10.0


class Transport:
    """Connections to one address. Use and close it on a single event loop."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._reader = ResponseReader(address.secrets)
        self._proxy = _proxy_for(address.url)
        self._session: aiohttp.ClientSession | None = None

    async def post(
        self, body: dict[str, Any], seconds: float, *, tool_calls: bool
    ) -> ChatAnswer | HttpFault:
        try:
            return await self._exchange(body, seconds, tool_calls)
        except aiohttp.ClientConnectorCertificateError as error:
            reason = self._reader.redact.message(str(error.certificate_error))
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
        self, body: dict[str, Any], seconds: float, tool_calls: bool
    ) -> ChatAnswer | HttpFault:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),  # The throttle sets the limit.
                headers={"User-Agent": f"evenhand/{__version__}"},
            )
        # Following a redirect would carry the key, or the prompt, to a host that nobody named.
        async with self._session.post(
            self._address.url,
            json=body,
            headers=self._address.headers,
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
        return self._reader.read(
            response.status, response.headers, parse_body(content), tool_calls=tool_calls
        )

    def _describe(self, error: Exception) -> str:
        text = self._reader.redact.message(str(error) or type(error).__name__)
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
