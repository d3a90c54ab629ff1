"""What each of the controller's own connections needs: TLS, the company's proxy, a login."""

import base64
import functools
import ssl

from orchestrator.errors import InvalidInput
from orchestrator.spec.model import Tls


@functools.cache
def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if file := tls.ca_file:
            context.load_verify_locations(file)
        if file := tls.cert_file:
            context.load_cert_chain(file, tls.key_file, password="")
    except OSError as error:
        raise InvalidInput(f"tls: cannot use {file}: {error.strerror}") from None
    return context


def company_proxy(host: str, port: int, scheme: str) -> str | None:
    import urllib.request as known

    proxy = known.getproxies_environment().get(scheme)
    if not proxy or known.proxy_bypass_environment(f"{host}:{port}"):  # type: ignore[attr-defined]
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def basic(user: str, password: str) -> bytes:
    return b"Basic " + base64.b64encode(f"{user}:{password}".encode())
