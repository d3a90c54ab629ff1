"""TLS settings, made usable."""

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
